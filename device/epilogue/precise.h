// The epilogue's functions for a result of 32 bits, each within one unit of f32's last place.
//
// Every f32 operation loses up to half such a unit, and f64 is slow on a GPU. So the few values
// that matter most are held as a Sum of two floats, the second of which has what the first lost.
// Each polynomial is a minimax fit. Any thread may call these.
#ifndef TW_DEVICE_EPILOGUE_PRECISE_H
#define TW_DEVICE_EPILOGUE_PRECISE_H

#include "device/ptx/base.h"
#include "device/ptx/number.h"

// ---- Sums of two floats ----

typedef struct {
    float high;
    float low;
} Sum;

// `large` must be 0, or have an exponent no less than `small` has. Nothing is then lost.
DEVICE Sum ordered_sum(float large, float small) {
    const float high = large + small;
    const Sum sum = {high, (large - high) + small};
    return sum;
}

// Neither may be negative.
DEVICE Sum positive_sum(float a, float b) {
    return ordered_sum(f32_max(a, b), f32_min(a, b));
}

// A multiply-add rounds only once, so it can tell what a product has lost.
DEVICE Sum sum_times(Sum x, float factor) {
    const float high = x.high * factor;
    const Sum product = {high, f32_fma(x.low, factor, f32_fma(x.high, factor, -high))};
    return product;
}

DEVICE Sum sum_over(Sum x, Sum divisor) {
    const float inverse = approx_reciprocal(divisor.high);
    const float high = x.high * inverse;
    const float rest = f32_fma(-high, divisor.low, f32_fma(-high, divisor.high, x.high) + x.low);
    const Sum quotient = {high, rest * inverse};
    return quotient;
}

// The terms come highest degree first.
DEVICE float polynomial(float x, const float *terms, int count) {
    float value = terms[0];
    UNROLL
    for (int i = 1; i < count; i++)
        value = f32_fma(value, x, terms[i]);
    return value;
}

// `size` has no sign bit.
DEVICE float signed_as(float size, float x) {
    return f32_from_bits(f32_bits(size) | (f32_bits(x) & 0x80000000U));
}

// ---- Exponentials ----

// It stands for digits times 2^power, which may be far too small for a float.
typedef struct {
    Sum digits;
    int power;
} Scaled;

// The power is from -126 to 127.
DEVICE float two_to(int power) {
    return f32_from_bits((u32)(power + 127) << 23);
}

// The power may be twice as far from 0 here.
DEVICE float times_two_to(float x, int power) {
    return x * two_to(power >> 1) * two_to(power - (power >> 1));
}

// For x from -170 to 170. It takes out whole multiples of log(2), which leaves at most half of one.
DEVICE Scaled scaled_exp(Sum x) {
    const float terms[] = {0.0001972078F, 0.0013933001F, 0.008333591F,
                           0.041666485F,  0.16666666F,   0.5F};
    const float rounder = 12582912; // A float near this has no bits for a fraction.
    const float biased = f32_fma(x.high, 1.442695F, rounder);
    const float rest = f32_fma(biased - rounder, -0.6931472F, x.high);
    const float lost = f32_fma(biased - rounder, 1.9046542e-09F, x.low);
    const Sum linear = ordered_sum(1, rest);
    const float curve = f32_fma(rest * rest, polynomial(rest, terms, 6), linear.low);
    const Scaled result = {ordered_sum(linear.high, f32_fma(lost, linear.high + curve, curve)),
                           (int)(f32_bits(biased) - f32_bits(rounder))};
    return result;
}

// Returns 1 + sign x, for an x of up to 1.
DEVICE Sum one_plus(Scaled x, float sign) {
    const float scale = sign * two_to(greater(x.power, -60));
    Sum sum = ordered_sum(1, x.digits.high * scale);
    sum.low = f32_fma(x.digits.low, scale, sum.low);
    return sum;
}

DEVICE float precise_exp(float x) {
    const Sum clamped = {f32_min(f32_max(x, -110), 110), 0};
    const Scaled e = scaled_exp(clamped);
    return times_two_to(e.digits.high, e.power);
}

DEVICE float precise_tanh(float x) {
    const Sum exponent = {-2 * f32_min(f32_abs(x), 10), 0};
    const Scaled e = scaled_exp(exponent);
    const Sum above = one_plus(e, -1);
    const Sum size = sum_over(ordered_sum(above.high, above.low), one_plus(e, 1));
    return signed_as(size.high + size.low, x);
}

// ---- Weights between 0 and 1, and x times them ----

// The sigmoid of `size`, which is not negative, or of minus that.
DEVICE Scaled logistic(Sum size, int is_negative) {
    const Sum exponent = {-size.high, -size.low};
    const Scaled e = scaled_exp(exponent);
    const Sum above = {is_negative ? e.digits.high : 1, is_negative ? e.digits.low : 0};
    const Scaled weight = {sum_over(above, one_plus(e, 1)), is_negative ? e.power : 0};
    return weight;
}

// `size` is x's, but no more than where the weight is as good as 0 or 1.
DEVICE float weighted(float x, float size, Scaled weight) {
    // Among the subnormals, the small product would be rounded as coarsely as the large one.
    const float lifted = size * two_to(30);
    const float product = f32_fma(lifted, weight.digits.high, lifted * weight.digits.low);
    // Minus infinity times a weight of 0 is NaN.
    return x > size ? x : f32_fma(x, 0, signed_as(times_two_to(product, weight.power - 30), x));
}

DEVICE float precise_sigmoid(float x) {
    const Sum size = {f32_min(f32_abs(x), 110), 0};
    const Scaled weight = logistic(size, x < 0);
    return times_two_to(weight.digits.high + weight.digits.low, weight.power);
}

DEVICE float precise_silu(float x) {
    const Sum size = {f32_min(f32_abs(x), 120), 0};
    return weighted(x, size.high, logistic(size, x < 0));
}

// It is x sigmoid(x (linear + cubic x^2)).
DEVICE float precise_gelu_tanh(float x) {
    const Sum linear = {1.5957692F, -4.534068e-08F};
    const Sum cubic = {0.071354814F, 2.3988325e-09F};
    const float size = f32_min(f32_abs(x), 12);
    const Sum curve = sum_times(sum_times(cubic, size), size);
    Sum slope = positive_sum(linear.high, curve.high);
    slope.low += linear.low + curve.low;
    return weighted(x, size, logistic(sum_times(slope, size), x < 0));
}

// The chance that a standard normal variable is over a, for a from 0 to 15. That is the density at
// a, divided by a + t (2.625 + a small polynomial), where t is 1 / (a + 3.5).
DEVICE Scaled scaled_tail(float a) {
    const float terms[] = {0.5981788F,  1.3199713F,   0.3318778F,   -0.7949505F, 0.32428223F,
                           0.82465357F, -0.89188653F, -0.82372665F, 1.7313746F,  -0.06068893F};
    // This is log(sqrt(2 pi)). Its first part is so short that taking it away again is exact.
    const Sum constant = {0.9189453125F, -6.7792953e-06F};
    Sum exponent = {f32_fma(-0.5F * a, a, -constant.high), 0};
    exponent.low = f32_fma(-0.5F * a, a, -constant.high - exponent.high) - constant.low;
    Scaled tail = scaled_exp(exponent);

    Sum t = {approx_reciprocal(a + 3.5F), 0};
    t.low = t.high * f32_fma(-t.high, a, f32_fma(-t.high, 3.5F, 1));
    const float centred = f32_fma(t.low, 4, f32_fma(t.high, 4, -1));
    const Sum part = sum_times(t, 2.625F);
    const Sum most = positive_sum(a, part.high);
    const float rest = f32_fma(t.high + t.low, polynomial(centred, terms, 10), most.low + part.low);
    tail.digits = sum_over(tail.digits, ordered_sum(most.high, rest));
    return tail;
}

DEVICE float precise_gelu(float x) {
    const float size = f32_min(f32_abs(x), 15);
    const Scaled tail = scaled_tail(size);
    const Scaled rest = {one_plus(tail, -1), 0};
    return weighted(x, size, x < 0 ? tail : rest);
}

// ---- The others ----

// From 1 on, what erf lacks of 1 is so small that an error in it counts for little.
DEVICE float precise_erf(float x) {
    const float near[] = {7.806903e-05F, -0.0007997853F, 0.005187162F, -0.026853347F,
                          0.11283579F,   -0.37612626F,   0.12837917F};
    const float far[] = {0.0001937524F, -0.0018594367F, 0.009939424F, -0.0415319F,
                         0.15689039F,   -0.6389677F,    -0.8496055F};
    const float a = f32_min(f32_abs(x), 4);
    const Sum exponent = {f32_fma(-a, a, polynomial(a - 1, far, 7)), 0};
    const Scaled lack = scaled_exp(exponent);
    const float size = a > 1 ? f32_fma(-lack.digits.high, two_to(lack.power), 1)
                             : f32_fma(a, polynomial(a * a, near, 7), a);
    return signed_as(size, x);
}

// It takes out the power of two that leaves 1 + f between 2/3 and 4/3.
DEVICE float precise_log(float x) {
    const float terms[] = {0.1195846F,   -0.1283011F, 0.10769556F,  -0.12199418F, 0.14302717F,
                           -0.16679296F, 0.19999681F, -0.24999827F, 0.33333334F,  -0.5F};
    const int lift = x < two_to(-126) ? 24 : 0; // A subnormal has no exponent to take out.
    const u32 bits = f32_bits(x * two_to(lift));
    const int power = (int)(bits - f32_bits(2.0F / 3)) >> 23;
    const float f = f32_from_bits(bits - ((u32)power << 23)) - 1;
    // The first part of log(2) is so short that its multiples are exact.
    const float twos = (float)(power - lift);
    const Sum most = ordered_sum(twos * 0.693145751953125F, f);
    const float rest =
        f32_fma(f * f, polynomial(f, terms, 10), f32_fma(twos, 1.4286068e-06F, most.low));
    // The approximation is right for 0, infinity and whatever has no logarithm.
    return x > 0 && x <= f32_from_bits(0x7F7FFFFF) ? most.high + rest : approx_log2(x);
}

#endif
