"""Living inside other frameworks: their autograd, their tracers and their compilers."""
