// The types that scores and gradients are stored in. Wide is the type of their loss.

#ifdef __CUDACC__
__device__ inline float half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ inline unsigned short float_to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
#endif

// CuPy compiles with -ftz, so a plain cast would turn a probability of 1e-40 into 0.
__device__ inline Real widen(float value) {
  const int bits = __float_as_int(value);
  if (!ONLY_LOG || (bits & 0x7f800000)) return value;
  return Real((bits & 0x007fffff) * (bits < 0 ? -0x1p-149 : 0x1p-149));
}

struct Float16 {
  typedef unsigned short Stored;
  typedef float Wide;
  __device__ static Real value(Stored bits) { return half_to_float(bits); }
  __device__ static Stored stored(Wide value) { return float_to_half(value); }
};

struct BFloat16 {
  typedef unsigned short Stored;
  typedef float Wide;
  __device__ static Real value(Stored bits) { return widen(__uint_as_float(unsigned(bits) << 16)); }

  // Rounds to the nearest, and a tie to even. The carry would turn a GPU's own NaN into -0.
  __device__ static Stored stored(Wide value) {
    const unsigned bits = __float_as_int(value);
    return value == value ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fc0;
  }
};

struct Float32 {
  typedef float Stored;
  typedef float Wide;
  __device__ static Real value(Stored score) { return widen(score); }
  __device__ static Stored stored(Wide value) { return value; }
};

struct Float64 {
  typedef double Stored;
  typedef double Wide;
  __device__ static Real value(Stored score) { return Real(score); }
  __device__ static Stored stored(Wide value) { return value; }
};
