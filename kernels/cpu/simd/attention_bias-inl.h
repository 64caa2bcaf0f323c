// Reading one tile of attention's bias.

#if defined(PIPEFIT_ATTENTION_BIAS_INL) == defined(HWY_TARGET_TOGGLE)  // Once for each target.
#ifdef PIPEFIT_ATTENTION_BIAS_INL
#undef PIPEFIT_ATTENTION_BIAS_INL
#else
#define PIPEFIT_ATTENTION_BIAS_INL
#endif

#include <span>

#include "kernels/cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pipefit::cpu::HWY_NAMESPACE {

enum class BiasEffect { kNone, kSome, kHidesAll };

// Masks are often the most negative float rather than -inf. Such a bias hides a key only from a
// query that also sees a better one. This gives the largest bias that is sure to hide a key from
// queries with these peaks, or with higher ones.
inline float hiding_bias(std::span<const float> peaks) {
  constexpr float kFarDown = -1e30F;
  for (const float peak : peaks) {
    if (peak < kFarDown) return -kInfinity;
  }
  return 2 * kFarDown;
}

// Calls visit(i, flag) for flag number i of a row. The loop over adjacent flags vectorises.
template <class Visit>
HWY_INLINE void for_each_flag(const Bias& bias, int64_t query, Range keys, Visit visit) {
  const int64_t stride = bias.key_stride, count = keys.size();
  const uint8_t* flags = bias.flags + query * bias.query_stride + keys.begin * stride;
  if (stride == 1) {
    for (int64_t i = 0; i < count; ++i) visit(i, flags[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) visit(i, flags[i * stride]);
  }
}

inline BiasEffect survey(const Bias& bias, Range queries, Range keys, float hiding) {
  if (bias.query_stride == 0) queries.end = queries.begin + 1;
  int neutral = 0, hidden = 0, all_so_far = 0;
  for (int64_t query = queries.begin; query < queries.end; ++query) {
    all_so_far += static_cast<int>(keys.size());
    if (bias.flags != nullptr) {
      for_each_flag(bias, query, keys, [&](int64_t, uint8_t flag) HWY_ATTR { neutral += flag; });
      hidden = all_so_far - neutral;
    } else {
      const float* values = bias.values + query * bias.query_stride;
      for (int64_t key = keys.begin; key < keys.end; ++key) {
        neutral += static_cast<int>(values[key] == 0);
        hidden += static_cast<int>(values[key] <= hiding);
      }
    }
    if (neutral != all_so_far && hidden != all_so_far) return BiasEffect::kSome;
  }
  return neutral == all_so_far ? BiasEffect::kNone : BiasEffect::kHidesAll;
}

// Sets terms [keys, queries] to what the scores gain. `spare` has room for a tile.
inline void read_bias(Rows<float> terms, const Bias& bias, Range queries, Range keys,
                      float* spare) {
  Rows<const float> by_query = {spare, kAttentionTile};
  if (bias.flags == nullptr) {
    by_query = Rows<const float>{bias.values, bias.query_stride}.from(queries.begin, keys.begin);
  } else {
    if (bias.query_stride == 0) by_query.stride = 0;
    for (int64_t row = 0; row < (by_query.stride == 0 ? 1 : queries.size()); ++row) {
      float* to = spare + row * kAttentionTile;
      for_each_flag(bias, queries.begin + row, keys,
                    [to](int64_t i, uint8_t flag) HWY_ATTR { to[i] = flag != 0 ? 0 : -kInfinity; });
    }
  }
  transpose(terms, by_query, queries.size(), keys.size());
}

}  // namespace pipefit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
