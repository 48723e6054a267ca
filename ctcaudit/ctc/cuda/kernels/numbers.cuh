// The two ways to hold a probability in the lattice. Both take 8 bytes, and the recursion and the
// gradient are written once for both. NVRTC has no standard headers, hence the constants below.

typedef long long i64;

// The type in which rows of scores are summed: double for float64 scores and for probabilities.
// Those go straight to Log. All others start in Scaled, and a few are then repeated in Log.
typedef REAL Real;
constexpr bool ONLY_LOG = sizeof(Real) == sizeof(double);
constexpr Real LOWEST_REAL = Real(ONLY_LOG ? -1.7976931348623157e308 : -0x1.fffffep127);

__device__ inline float infinity() { return __int_as_float(0x7f800000); }
__device__ inline float not_a_number() { return __int_as_float(0x7fc00000); }

constexpr double LN_2 = 0.693147180559945309417;
constexpr double LOG2_E = 1.442695040888963407360;

// exp2f is one instruction. The product's rounding grows with |x|, but only as the result vanishes.
__device__ inline float exponential(float x) { return exp2f(x * float(LOG2_E)); }
__device__ inline double exponential(double x) { return exp(x); }
__device__ inline float log_one_plus(float x) { return log1pf(x); }
__device__ inline double log_one_plus(double x) { return log1p(x); }

// Of a number and a NaN, these return the number.
__device__ inline float larger(float a, float b) { return fmaxf(a, b); }
__device__ inline double larger(double a, double b) { return fmax(a, b); }

// mantissa * 2^exponent. Each state has its own exponent, so none underflows beside a likelier one,
// and the recursion needs no exp or log. There is no true 0: FLOOR takes its place, and a loss
// that rests on FLOOR is far above the limit at which the sample is repeated with Log.
struct alignas(8) Scaled {
  typedef int Scale;
  static constexpr bool EXACT = false;
  static constexpr Scale FLOOR = -(1 << 29);

  float mantissa;
  int exponent;

  __device__ static Scaled zero() { return {1.0f, FLOOR}; }
  __device__ static Scaled one() { return {1.0f, 0}; }

  // exp(score - top) for score <= top. This avoids double, which most GPUs run 64 times slower.
  __device__ static Scaled from_difference(float score, float top) {
    constexpr float LOWEST = -0x1p21f, ROUNDER = 0x1.8p23f;
    static_assert(-LOWEST > 2 * FAST_LOSS_LIMIT, "a path below LOWEST must not matter");
    // Knuth's two-sum: the difference is exactly x + error, so a large one keeps its fraction.
    const float x = score - top, minus_top = x - score;
    const float error = (score - (x - minus_top)) - (top + minus_top);
    const float shifted = fmaf(x, float(LOG2_E), ROUNDER), whole = shifted - ROUNDER;
    const float r = fmaf(whole, -float(LN_2), x) + fmaf(whole, float(float(LN_2) - LN_2), error);
    // Taylor's series on |r| < 0.35. exp2f may be 2 ulp off, and that adds up over equal frames.
    float p = fmaf(r, 1.0f / 5040, 1.0f / 720);
    p = fmaf(fmaf(fmaf(p, r, 1.0f / 120), r, 1.0f / 24), r, 1.0f / 6);
    p = fmaf(fmaf(fmaf(p, r, 0.5f), r, 1.0f), r, 1.0f);
    if (!(x > LOWEST)) return zero();
    return {p, __float_as_int(shifted) - __float_as_int(ROUNDER)};
  }

  __device__ double logarithm() const { return log(double(mantissa)) + exponent * LN_2; }

  // The value divided by 2^unit, which must not be far below it; 0 below float's range.
  __device__ float in_units_of(Scale unit) const {
    return mantissa * __int_as_float(max(exponent + (127 - unit), 0) << 23);
  }

  __device__ Scaled operator+(Scaled other) const {
    const int unit = max(exponent, other.exponent);
    return {in_units_of(unit) + other.in_units_of(unit), unit};
  }

  __device__ Scaled operator*(Scaled other) const {
    return {mantissa * other.mantissa, max(exponent + other.exponent, int(FLOOR))};
  }

  // The same value with its mantissa in [1, 2). A frame multiplies a mantissa by 0.6 to 5, so this
  // is needed only every few frames.
  __device__ Scaled normalized() const {
    const int bits = __float_as_int(mantissa);
    return {__int_as_float((bits & 0x007fffff) | 0x3f800000), exponent + (bits >> 23) - 127};
  }
};

// The natural logarithm in float64: slow, but of any size, and -inf is a true 0.
struct Log {
  typedef double Scale;
  static constexpr bool EXACT = true;

  double value;

  __device__ static Log zero() { return {-double(infinity())}; }
  __device__ static Log one() { return {0.0}; }

  __device__ double logarithm() const { return value; }
  __device__ Real in_units_of(Scale unit) const { return exponential(Real(value - unit)); }

  __device__ Log operator+(Log other) const {
    const double high = fmax(value, other.value), low = fmin(value, other.value);
    return {low == -infinity() ? high : high + log1p(exp(low - high))};
  }

  __device__ Log operator*(Log other) const { return {value + other.value}; }
  __device__ Log normalized() const { return *this; }
};

// The states of label i and of the blank before it. A label of length L has L + 1 pairs.
template <class Number>
struct alignas(16) Pair {
  Number blank, label;
};
