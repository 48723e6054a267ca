// The two ways to hold a probability. Both take 8 bytes, and every kernel is written once for both.
// NVRTC has no standard headers, hence the constants spelled out below.

typedef long long i64;

__device__ inline float infinity() { return __int_as_float(0x7f800000); }
__device__ inline float not_a_number() { return __int_as_float(0x7fc00000); }

constexpr double LN_2 = 0.693147180559945309417;
constexpr double LOG2_E = 1.442695040888963407360;

// mantissa * 2^exponent. Each state has its own exponent, so none underflows beside a likelier one,
// and the recursion needs no exp or log. There is no true 0: FLOOR takes its place, and a loss
// that rests on FLOOR is far above the limit at which the sample is repeated with Log.
struct alignas(8) Scaled {
  typedef float Real;
  typedef int Scale;
  static constexpr bool EXACT = false;
  static constexpr Real LOWEST_REAL = -3.402823466e38f;
  static constexpr Scale FLOOR = -(1 << 29);  // three of these still add up within an int
  static constexpr Scale LOWEST_SCALE = 3 * FLOOR;

  float mantissa;
  int exponent;

  __device__ static Scaled zero() { return {1.0f, FLOOR}; }
  __device__ static Scaled one() { return {1.0f, 0}; }

  // exp(x) for x <= 0. The split is made in double, where a large x keeps its fraction.
  __device__ static Scaled from_log(double x) {
    if (!(x > FLOOR * LN_2)) return zero();
    const double whole = rint(x * LOG2_E);
    const float r = float(x - whole * LN_2);
    // Taylor's series on |r| < 0.35. exp2f may be 2 ulp off, and that adds up over equal frames.
    float p = fmaf(r, 1.0f / 5040, 1.0f / 720);
    p = fmaf(fmaf(fmaf(p, r, 1.0f / 120), r, 1.0f / 24), r, 1.0f / 6);
    return {fmaf(fmaf(fmaf(p, r, 0.5f), r, 1.0f), r, 1.0f), int(whole)};
  }

  // 2^(from - to) for from <= to; 0 below float's range.
  __device__ static float ratio(Scale from, Scale to) {
    return __int_as_float(max(from - to + 127, 0) << 23);
  }

  __device__ double logarithm() const { return log(double(mantissa)) + exponent * LN_2; }
  __device__ Scale scale() const { return exponent; }
  __device__ float in_units_of(Scale unit) const { return mantissa * ratio(exponent, unit); }

  __device__ Scaled operator+(Scaled other) const {
    const int unit = max(exponent, other.exponent);
    return {in_units_of(unit) + other.in_units_of(unit), unit};
  }

  __device__ Scaled operator*(Scaled other) const {
    return {mantissa * other.mantissa, exponent + other.exponent};
  }

  // The same value with its mantissa in [1, 2), and no lower than FLOOR.
  __device__ Scaled normalized() const {
    const int bits = __float_as_int(mantissa);
    return {__int_as_float((bits & 0x007fffff) | 0x3f800000),
            max(exponent + (bits >> 23) - 127, int(FLOOR))};
  }
};

// The natural logarithm in float64: slow, but of any size, and -inf is a true 0.
struct Log {
  typedef double Real;
  typedef double Scale;
  static constexpr bool EXACT = true;
  static constexpr Real LOWEST_REAL = -1.7976931348623157e308;
  static constexpr Scale LOWEST_SCALE = LOWEST_REAL;

  double value;

  __device__ static Log zero() { return {-double(infinity())}; }
  __device__ static Log one() { return {0.0}; }
  __device__ static Log from_log(double x) { return {x}; }
  __device__ static double ratio(Scale from, Scale to) { return exp(from - to); }

  __device__ double logarithm() const { return value; }
  __device__ Scale scale() const { return value; }
  __device__ double in_units_of(Scale unit) const { return ratio(value, unit); }

  __device__ Log operator+(Log other) const {
    const double high = fmax(value, other.value), low = fmin(value, other.value);
    return {low == -infinity() ? high : high + log1p(exp(low - high))};
  }

  __device__ Log operator*(Log other) const { return {value + other.value}; }
  __device__ Log normalized() const { return *this; }
};

typedef NUMBER Number;
typedef Number::Real Real;

// exp2f is one instruction. The product's rounding grows with |x|, but only as the result vanishes.
__device__ inline float exponential(float x) { return exp2f(x * float(LOG2_E)); }
__device__ inline double exponential(double x) { return exp(x); }
__device__ inline float log_one_plus(float x) { return log1pf(x); }
__device__ inline double log_one_plus(double x) { return log1p(x); }

// Of a number and a NaN, these return the number.
__device__ inline int larger(int a, int b) { return max(a, b); }
__device__ inline float larger(float a, float b) { return fmaxf(a, b); }
__device__ inline double larger(double a, double b) { return fmax(a, b); }
