// Work on the planes of images: moving runs of pixels, filters, max pooling and batch norm.

#include <cmath>

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pipefit::cpu::HWY_NAMESPACE {

static_assert(kLanes <= kRunSlack);

inline constexpr hn::RebindToSigned<decltype(kFloats)> kIntegers;

HWY_INLINE size_t lanes_of(Whole /*at*/) { return kLanes; }
HWY_INLINE size_t lanes_of(Partial at) { return at.count; }

// Calls body(plane, at, pixels) for each vector of the run in each plane. Unused lanes are 0.
template <class Body>
HWY_INLINE void for_each_pixel_vector(Rows<const float> image, int64_t planes, Run run, Body body) {
  for_each_vector({0, run.count}, [&](auto at) HWY_ATTR {
    const Rows<const float> x = image.from(0, run.pixel + at.index * run.stride);
    const size_t lanes = lanes_of(at);
    const auto each_plane = [&](auto load) HWY_ATTR {
      for (int64_t plane = 0; plane < planes; ++plane) body(plane, at, load(x[plane]));
    };
    if (run.stride == 1) {
      return each_plane([&](const float* p) HWY_ATTR { return hn::LoadN(kFloats, p, lanes); });
    }
#if HWY_TARGET != HWY_SCALAR
    if (run.stride == 2) {
      const size_t low = std::min<size_t>(2 * lanes - 1, kLanes), high = 2 * lanes - 1 - low;
      return each_plane([&](const float* p) HWY_ATTR {
        return hn::ConcatEven(kFloats, hn::LoadN(kFloats, p + low, high),
                              hn::LoadN(kFloats, p, low));
      });
    }
#endif
    each_plane([&](const float* p) HWY_ATTR {
      float pixels[kLanes] = {};
      for (size_t i = 0; i < lanes; ++i) pixels[i] = p[i * run.stride];
      return Whole{}.load(pixels);
    });
  });
}

inline void gather_run(Rows<float> y, Rows<const float> image, int64_t planes, Run run) {
  for_each_pixel_vector(image, planes, run, [&](int64_t plane, auto at, Floats pixels) HWY_ATTR {
    Whole{at.index}.store(y[plane] + run.position, pixels);
  });
}

inline void scatter_run(Rows<float> image, Rows<const float> y, int64_t planes, Run run) {
  const Rows<float> pixels = image.from(0, run.pixel);
  const Rows<const float> values = y.from(0, run.position);
  if (run.stride == 1) {
    return for_each_vector({0, run.count}, [&](auto at) HWY_ATTR {
      for (int64_t plane = 0; plane < planes; ++plane)
        at.store(pixels[plane], at.load(values[plane]));
    });
  }
  if (run.stride == 2 && kLanes > 1) {
    return for_each_vector({0, 2 * run.count - 1}, [&](auto at) HWY_ATTR {
      for (int64_t plane = 0; plane < planes; ++plane) {
        const Floats half = Partial{at.index / 2, (lanes_of(at) + 1) / 2}.load(values[plane]);
        at.store(pixels[plane], hn::OddEven(at.load(pixels[plane]),
                                            hn::InterleaveWholeLower(kFloats, half, half)));
      }
    });
  }
  for (int64_t plane = 0; plane < planes; ++plane) {
    for (int64_t i = 0; i < run.count; ++i) pixels[plane][i * run.stride] = values[plane][i];
  }
}

inline void add_from_run(Rows<float> y, Rows<const float> image, int64_t planes, Run run) {
  for_each_pixel_vector(image, planes, run, [&](int64_t plane, auto at, Floats pixels) HWY_ATTR {
    float* const sums = y[plane] + run.position;
    at.store(sums, at.load(sums) + pixels);
  });
}

inline void add_to_run(Rows<float> image, Rows<const float> y, int64_t planes, Run run) {
  const Rows<float> pixels = image.from(0, run.pixel);
  const Rows<const float> terms = y.from(0, run.position);
  const auto add = [&](int64_t count, auto term) HWY_ATTR {
    for_each_vector({0, count}, [&](auto at) HWY_ATTR {
      for (int64_t plane = 0; plane < planes; ++plane) {
        at.store(pixels[plane], at.load(pixels[plane]) + term(terms[plane], at));
      }
    });
  };
  if (run.stride == 1) {
    return add(run.count, [](const float* row, auto at) HWY_ATTR { return at.load(row); });
  }
  if (run.stride == 2 && kLanes > 1) {
    return add(2 * run.count - 1, [](const float* row, auto at) HWY_ATTR {
      const Floats half = Partial{at.index / 2, (lanes_of(at) + 1) / 2}.load(row);
      return hn::InterleaveWholeLower(kFloats, half, all(0));
    });
  }
  for (int64_t plane = 0; plane < planes; ++plane) {
    for (int64_t i = 0; i < run.count; ++i) pixels[plane][i * run.stride] += terms[plane][i];
  }
}

inline void challenge_winners(Winners winners, Rows<const float> image, int64_t planes, Run run) {
  const auto steps = hn::Iota(kIntegers, 0) * hn::Set(kIntegers, run.stride);
  for_each_pixel_vector(image, planes, run, [&](int64_t plane, auto at, Floats pixels) HWY_ATTR {
    float* const values = winners.values[plane] + run.position + at.index;
    int32_t* const places = winners.pixels[plane] + run.position + at.index;
    const Floats best = Whole{}.load(values);
    const auto place = hn::LoadU(kIntegers, places);
    const auto vacant = hn::RebindMask(kFloats, place < hn::Zero(kIntegers));
    const auto stays = hn::AndNot(vacant, hn::Or(pixels <= best, hn::IsNaN(best)));
    const auto wins = hn::AndNot(stays, hn::FirstN(kFloats, lanes_of(at)));
    const auto here = steps + hn::Set(kIntegers, run.pixel + at.index * run.stride);
    Whole{}.store(values, hn::IfThenElse(wins, pixels, best));
    hn::StoreU(hn::IfThenElse(hn::RebindMask(kIntegers, wins), here, place), kIntegers, places);
  });
}

template <int Vectors>
HWY_INLINE void filter_vectors(float* y, const float* x, const float* weights,
                               std::span<const Tap> taps) {
  Floats sums[Vectors];
  for (Floats& sum : sums) sum = all(0);
  for (const Tap& tap : taps) {
    const Floats weight = all(weights[tap.weight]);
    for (int i = 0; i < Vectors; ++i) {
      sums[i] = hn::MulAdd(weight, Whole{i * kLanes}.load(x + tap.offset), sums[i]);
    }
  }
  for (int i = 0; i < Vectors; ++i) Whole{i * kLanes}.store(y, sums[i]);
}

inline void filter(float* y, const float* x, int64_t count, const float* weights,
                   std::span<const Tap> taps) {
  int64_t i = 0;
  for (; i + 3 * kLanes < count; i += 4 * kLanes) filter_vectors<4>(y + i, x + i, weights, taps);
  for (; i < count; i += kLanes) filter_vectors<1>(y + i, x + i, weights, taps);
}

template <int Taps>
HWY_INLINE void correlate_taps(float* dweights, const float* dy, const float* x, int64_t count,
                               const Tap* taps) {
  Floats sums[Taps];
  for (Floats& sum : sums) sum = all(0);
  for (Whole at; at.index < count; at.index += kLanes) {
    const Floats gradient = at.load(dy);
    for (int i = 0; i < Taps; ++i) {
      sums[i] = hn::MulAdd(gradient, at.load(x + taps[i].offset), sums[i]);
    }
  }
  for (int i = 0; i < Taps; ++i) dweights[taps[i].weight] += hn::ReduceSum(kFloats, sums[i]);
}

inline void correlate(float* dweights, const float* dy, const float* x, int64_t count,
                      std::span<const Tap> taps) {
  size_t i = 0;
  for (; i + 9 <= taps.size(); i += 9) correlate_taps<9>(dweights, dy, x, count, &taps[i]);
  for (; i + 3 <= taps.size(); i += 3) correlate_taps<3>(dweights, dy, x, count, &taps[i]);
  for (; i < taps.size(); ++i) correlate_taps<1>(dweights, dy, x, count, &taps[i]);
}

// Of term(at, offset of the example) over a channel.
template <class Term>
HWY_INLINE double channel_sum(Channel channel, Term term) {
  double sum = 0;
  for (int64_t example = 0; example < channel.examples; ++example) {
    sum += fold<Adding>(channel.pixels,
                        [&](auto at) HWY_ATTR { return term(at, example * channel.stride); });
  }
  return sum;
}

template <class Value>
HWY_INLINE void fill_channel(float* y, Channel channel, Value value) {
  for (int64_t example = 0; example < channel.examples; ++example) {
    const int64_t offset = example * channel.stride;
    for_each_vector({0, channel.pixels},
                    [&](auto at) HWY_ATTR { at.store(y + offset, value(at, offset)); });
  }
}

// The variance is taken about the mean, so that a large mean does not cancel it.
inline Moments batch_norm(float* y, const float* x, Channel channel, float weight, float bias,
                          float epsilon) {
  const auto value = [&](auto at, int64_t offset) HWY_ATTR { return at.load(x + offset); };
  const float mean = channel_sum(channel, value) / channel.count();
  const auto centred = [&](auto at, int64_t offset)
                           HWY_ATTR { return value(at, offset) - all(mean); };
  const auto squared = [&](auto at, int64_t offset)
                           HWY_ATTR { return centred(at, offset) * centred(at, offset); };
  const float variance = channel_sum(channel, squared) / channel.count();
  const Floats gain = all(weight / std::sqrt(variance + epsilon));
  fill_channel(y, channel, [&](auto at, int64_t offset) HWY_ATTR {
    return hn::MulAdd(centred(at, offset), gain, all(bias));
  });
  return {mean, variance};
}

inline GradientSums batch_norm_sums(const float* dy, const float* x, Channel channel,
                                    RowStatistics statistics) {
  const auto plain = [&](auto at, int64_t offset) HWY_ATTR { return at.load(dy + offset); };
  const auto centred = [&](auto at, int64_t offset) HWY_ATTR {
    return plain(at, offset) * (at.load(x + offset) - all(statistics.mean));
  };
  const float dy_n = channel_sum(channel, centred) * statistics.rstd;
  return {.dy = static_cast<float>(channel_sum(channel, plain)), .dy_n = dy_n};
}

inline void batch_norm_backward(float* dx, const float* dy, const float* x, Channel channel,
                                float weight, RowStatistics statistics, GradientSums sums) {
  const Floats shift = all(sums.dy / channel.count()), gain = all(weight * statistics.rstd);
  const Floats slope = all(sums.dy_n / channel.count() * statistics.rstd);
  fill_channel(dx, channel, [&](auto at, int64_t offset) HWY_ATTR {
    const Floats centred = at.load(x + offset) - all(statistics.mean);
    return hn::NegMulAdd(centred, slope, at.load(dy + offset) - shift) * gain;
  });
}

}  // namespace pipefit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
