// Exchanges within a warp. All 32 lanes must call them together. The order of every sum is fixed,
// so results are the same on every run.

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

// Every lane gets the result.
template <class T, class Combine>
__device__ inline T across_warp(T value, Combine combine) {
#pragma unroll
  for (int distance = WARP / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
  return value;
}
