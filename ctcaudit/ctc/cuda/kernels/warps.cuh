// Exchanges between threads. All 32 lanes of a warp must call them together. The order of every sum
// is fixed, so results are the same on every run.

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

__device__ inline int lane() { return threadIdx.x % WARP; }

template <class T>
__device__ inline T from_lane(T value, int source) {
  return __shfl_sync(ALL_LANES, value, source);
}

__device__ inline Scaled from_lane(Scaled number, int source) {
  const float mantissa = from_lane(number.mantissa, source);
  return {mantissa, from_lane(number.exponent, source)};
}

__device__ inline Log from_lane(Log number, int source) {
  return {from_lane(number.value, source)};
}

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const { return a + b; }
};

struct Largest {
  template <class T>
  __device__ T operator()(T a, T b) const { return larger(a, b); }
};

// Combines the values of each SIZE adjacent threads, and gives the result to all of them. SIZE is a
// power of two up to a warp, or else the whole block.
template <int SIZE, class T, class Combine>
__device__ inline T across(T value, Combine combine) {
#pragma unroll
  for (int distance = (SIZE < WARP ? SIZE : WARP) / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
  if constexpr (SIZE > WARP) {
    __shared__ T parts[SIZE / WARP];
    if (lane() == 0) parts[threadIdx.x / WARP] = value;
    __syncthreads();
    value = parts[0];
#pragma unroll
    for (int warp = 1; warp < SIZE / WARP; warp++) value = combine(value, parts[warp]);
    __syncthreads();  // the next call writes to parts again
  }
  return value;
}
