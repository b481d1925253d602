"""threadpoolctl. Importing this lets it see and limit the threads of kernels on NumPy's arrays.

It may be loaded while `eltwise` itself is still being imported, so it imports from there late.
"""

import threadpoolctl


class Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = internal_api = "eltwise"
    # threadpoolctl finds a pool by a loaded library's file name. Our code is loaded by this one.
    filename_prefixes = ("libllvmlite", "llvmlite")

    def get_num_threads(self) -> int:
        from eltwise.settings import get_num_threads

        return get_num_threads()

    def set_num_threads(self, num_threads: int) -> None:
        from eltwise.settings import set_num_threads

        set_num_threads(max(num_threads, 1))

    def get_version(self) -> str:
        from importlib.metadata import version

        return version("eltwise")


threadpoolctl.register(Controller)
