"""Dask's arrays. Importing this registers them."""

import dask.array as da

from eltwise import registry
from eltwise.hosts.dask.route import DaskRoute

registry.ROUTES.append((da.Array, DaskRoute()))
