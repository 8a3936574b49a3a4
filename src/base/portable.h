#pragma once

// Marks a function that CUDA kernels call too. One that is constexpr needs no mark.
#ifdef __CUDACC__
#define ROTAQ_PORTABLE __host__ __device__
#else
#define ROTAQ_PORTABLE
#endif
