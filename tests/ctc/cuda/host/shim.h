// What a kernel needs from CUDA, so that g++ can compile its source unchanged.
// host_device.cpp runs the threads.
#pragma once
#include <math.h>
#include <stddef.h>
#include <string.h>

#define __global__
#define __device__
#define __shared__ static  // blocks run one after another
#define __launch_bounds__(...)

struct Index { unsigned x; };
extern Index threadIdx, blockIdx, blockDim;

namespace shim {

// Both return once every thread concerned has arrived from the same source line.
void wait_for_block(int line);
unsigned long long exchange(unsigned mask, unsigned long long value, unsigned source, int line);

// No template: as on a GPU, a struct cannot be shuffled.
#define SHUFFLE(Type, Bits)                                                          \
  inline Type shuffle(unsigned mask, Type value, unsigned source, int line) {        \
    const Bits bits = exchange(mask, __builtin_bit_cast(Bits, value), source, line); \
    return __builtin_bit_cast(Type, bits);                                           \
  }
SHUFFLE(int, unsigned)
SHUFFLE(float, unsigned)
SHUFFLE(double, unsigned long long)

inline unsigned own_lane() { return threadIdx.x % 32; }
inline unsigned lane_above(unsigned by) { return own_lane() < by ? own_lane() : own_lane() - by; }

// A GPU's exp2f may be 2 ulp off, so this one is always 1 or 2 ulp too high.
inline float rough_exp2f(float x) { return x == 0 ? 1 : exp2f(x) * (1 + 0x1p-23f); }

// For the checks on a kernel's argument: p(ointer), f(loat), i(nteger) or u(nsigned).
template <class T> constexpr char kind_of = T(0.5) != 0 ? 'f' : T(-1) < 0 ? 'i' : 'u';
template <class T> constexpr char kind_of<T*> = 'p';

}  // namespace shim

#define __syncthreads() shim::wait_for_block(__LINE__)
#define __syncwarp() void(shim::exchange(~0u, 0, 0, __LINE__))
#define __shfl_sync(mask, value, lane) shim::shuffle(mask, value, (lane) % 32, __LINE__)
#define __shfl_up_sync(mask, value, by) shim::shuffle(mask, value, shim::lane_above(by), __LINE__)
#define __shfl_xor_sync(mask, value, by) \
  shim::shuffle(mask, value, shim::own_lane() ^ (by), __LINE__)
#define exp2f shim::rough_exp2f

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a < b ? b : a; }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }

// These two are one instruction each on a GPU.
inline float half_to_float(unsigned short bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                     : exponent     ? ldexpf(1024 + fraction, exponent - 25)
                                    : ldexpf(fraction, -24);
  return bits >> 15 ? -size : size;
}

inline unsigned short float_to_half(float value) {
  const float size = fabsf(value);
  const int sign = signbit(value) ? 0x8000 : 0;
  if (!(size < 65520)) return size == size ? sign | 0x7c00 : 0x7fff;
  const int exponent = size < 0x1p-14f ? -14 : ilogbf(size);
  return sign | (((exponent + 14) << 10) + int(rintf(ldexpf(size, 10 - exponent))));
}
