#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "rotaq/rows.h"

// Arithmetic on float vectors. Every result is the same, bit for bit, on every instruction set:
// sums have one order whatever the vector width, and nothing is fused.

namespace rotaq::detail {

float dot(const float* a, const float* b, size_t count);
float dot(const float* a, const int16_t* b, size_t count);
// |a - gain * b|^2.
float squared_distance(const float* a, float gain, const int16_t* b, size_t count);
// The Euclidean length, free of underflow and overflow. Not finite only if a value is not.
double norm(const float* values, size_t count);
float max_magnitude(const float* values, size_t count);
size_t count_at_least(const float* values, size_t count, float bar);
// A bar that `wanted` of the values reach, or up to a sixteenth more unless they tie.
float bar_for(std::span<const float> values, size_t wanted);
// Writes the positions of the values from `low` to below `high`, and returns how many there are.
size_t list_between(const float* values, size_t count, float low, float high, uint32_t* out);

// In these, `out` may be one of the inputs.
// out = gain * in.
void scale(float gain, const float* in, size_t count, float* out);
void scale(float gain, const int16_t* in, size_t count, float* out);
// out = a * b.
void multiply(const float* a, const float* b, size_t count, float* out);
// out = gain_a * a + gain_b * b.
void combine(float gain_a, const float* a, float gain_b, const float* b, size_t count, float* out);
void combine(float gain_a, const float* a, float gain_b, const int16_t* b, size_t count,
             float* out);
void combine(float gain_a, const float* a, float gain_b, const int8_t* b, size_t count, float* out);
// out = gain * in, to the nearest integer, which must fit.
void round_to_bytes(float gain, const float* in, size_t count, int8_t* out);
void round_to_words(float gain, const float* in, size_t count, int16_t* out);

void to_floats(const void* in, Scalar type, size_t count, float* out);

}  // namespace rotaq::detail
