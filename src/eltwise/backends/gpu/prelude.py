"""All that differs between CUDA's source and OpenCL's."""

from eltwise.backends.gpu.device import Target

# Without headers, so that NVRTC needs no toolkit.
_CUDA = r"""
typedef long long i64; typedef unsigned long long u64;
#define KERNEL extern "C" __global__ __launch_bounds__(THREADS)
#define INLINE static __device__ __forceinline__
#define NOINLINE static __device__ __noinline__
#define GLOBAL
#define SHARED __shared__
#define TABLE static __device__ const
#define ALIGNED(bytes) __align__(bytes)
#define THREAD threadIdx.x
#define GROUP blockIdx.x
#define BARRIER __syncthreads()
#define high_product32 __umulhi
#define high_product64 __umul64hi
#define as_float __uint_as_float
#define as_uint __float_as_uint
#define as_double __longlong_as_double
#define as_ulong __double_as_longlong
INLINE float from_float16(u16 x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
INLINE u16 to_float16(float x) { u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
"""  # noqa: E501

_CUDA_80 = r"""
INLINE u16 to_bfloat16(float x) { u16 y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
#define EXTREME(name, instruction, order) \
  INLINE float name(float a, float b) \
    { float y; asm(instruction ".NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b)); return y; } \
  INLINE double name(double a, double b) { return a order b || a != a ? a : b; }
EXTREME(maximum, "max", >)
EXTREME(minimum, "min", <)
"""  # noqa: E501

# `half` is only pointed to, which needs no extension.
_OPENCL = r"""
#pragma OPENCL FP_CONTRACT OFF
typedef long i64; typedef ulong u64;
#define KERNEL __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))
#define GLOBAL __global
#define SHARED __local
#define TABLE __constant
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define THREAD get_local_id(0)
#define GROUP get_group_id(0)
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define high_product32 mul_hi
#define high_product64 mul_hi
INLINE float from_float16(u16 x) { return vload_half(0, (const half *)&x); }
INLINE u16 to_float16(float x) { u16 y; vstore_half_rte(x, 0, (half *)&y); return y; }
"""

_INTEGERS = """\
typedef signed char i8; typedef short i16; typedef int i32;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned int u32;"""


def prelude(target: Target) -> str:
    if target.dialect == "cuda":
        own = _CUDA + (_CUDA_80 if "to_bfloat16" in target.native else "")
    else:
        own = "\n#pragma OPENCL EXTENSION cl_khr_fp64 : enable" * target.has_float64 + _OPENCL
    return f"#define THREADS {target.threads}\n{_INTEGERS}{own}"
