// Moves a thread's runs of neighbouring units between memory and registers.
#pragma once

#include "cuda/kernels/tiled/instructions.cuh"
#include "cuda/kernels/tiled/tile.cuh"

namespace rondo::cuda {

// A run as it lies in memory. It stays raw until it is used, since converting would wait for it.
template <class K, class T>
struct RawRun {
  unsigned words[K::kRun * sizeof(T) / 4];

  static __forceinline__ RawRun of(const float (&values)[K::kRun]) {
    RawRun raw;
#pragma unroll
    for (int i = 0; i < K::kRun * sizeof(T) / 4; ++i) {
      if constexpr (sizeof(T) == 4) {
        raw.words[i] = __float_as_uint(values[i]);
      } else {
        raw.words[i] = encode_pair<T>(values[2 * i], values[2 * i + 1]);
      }
    }
    return raw;
  }

  __forceinline__ float operator[](int unit) const {
    if constexpr (sizeof(T) == 4) {
      return __uint_as_float(words[unit]);
    } else if constexpr (kSame<T, Bf16>) {
      return __uint_as_float(unit % 2 == 0 ? words[unit / 2] << 16 : words[unit / 2] & 0xFFFF0000);
    } else {
      return decode<T>(words[unit / 2] >> (unit % 2 * 16));
    }
  }
  __forceinline__ void unpack(float (&values)[K::kRun]) const {
#pragma unroll
    for (int unit = 0; unit < K::kRun; ++unit) values[unit] = (*this)[unit];
  }
};

// A kernel knows the length of rondo's own rows. The others have the strides of their view.
enum class Rows { given, tape, gradients };

// A thread's part of one step of a view. `offset` leads to a value in one of rondo's own rows. An
// absent view reads as zeros.
template <class K, class T, Rows kRows = Rows::given, Use kUse = Use::once>
class Runs {
  static constexpr bool kIsTape = kRows == Rows::tape;
  static constexpr int kPitch = kIsTape                    ? K::kRow.tape
                                : kRows == Rows::gradients ? K::kRow.gradients
                                                           : 0;

 public:
  __forceinline__ Runs(const View& view, int step, const Place<K>& place, bool wanted = true)
      : place_(place),
        pitch_(kPitch > 0 ? kPitch : view.sequence),
        stride_(K::kAligned || kPitch > 0 ? 1 : view.unit),
        first_(static_cast<T*>(view.data) + step * view.step + place.sequence * pitch_ +
               place.unit * stride_),
        wanted_(wanted && (kPitch > 0 || view.data != nullptr)) {}

  __forceinline__ RawRun<K, T> load(int row, int run, int offset = 0) const {
    RawRun<K, T> raw{};
    load_into(raw.words, row, run, offset);
    return raw;
  }

  __forceinline__ void load_into(unsigned* words, int row, int run, int offset = 0) const {
#pragma unroll
    for (int unit = 0; unit < K::kRun; unit += K::kPiece) {
      const T* from = at(row, run, unit) + offset;
      if constexpr (kPieceWords > 0) {
        load_words<kPieceWords, kUse>(words + unit * sizeof(T) / 4, from, has(row, run, unit));
      } else {
        words[unit / 2] |= load_raw(from, has(row, run, unit)) << (unit % 2 * 16);
      }
    }
  }

  __forceinline__ void store(const RawRun<K, T>& raw, int row, int run, int offset = 0) const {
#pragma unroll
    for (int unit = 0; unit < K::kRun; unit += K::kPiece) {
      T* to = at(row, run, unit) + offset;
      if constexpr (kPieceWords > 0) {
        store_words<kPieceWords, kUse>(to, raw.words + unit * sizeof(T) / 4,
                                       has_room(row, run, unit));
      } else {
        store_raw(to, raw.words[unit / 2] >> (unit % 2 * 16), has(row, run, unit));
      }
    }
  }
  __forceinline__ void store(const float (&values)[K::kRun], int row, int run,
                             int offset = 0) const {
    store(RawRun<K, T>::of(values), row, run, offset);
  }

  // Asks L2 for a row. The four lanes that share it each take every fourth stretch of 64 bytes.
  __forceinline__ void warm(int row, int offset = 0) const {
    constexpr int kStretch = 64 / sizeof(T);
    constexpr int kUnits = K::kTeam.units;
    const int quarter = threadIdx.x % 4;
#pragma unroll
    for (int first = 0; first < kUnits; first += 4 * kStretch) {
      const int unit = first + quarter * (kStretch - K::kRun);
      prefetch(at(row, 0, unit) + offset, has(row, 0, unit) && first + quarter * kStretch < kUnits);
    }
  }

 private:
  static constexpr int kPieceWords = K::kPiece * sizeof(T) / 4;

  __forceinline__ T* at(int row, int run, int unit) const {
    return first_ + Place<K>::sequences_to(row) * pitch_ +
           (Place<K>::units_to(run) + unit) * stride_;
  }
  __forceinline__ bool has(int row, int run, int unit) const {
    return wanted_ && place_.has_row(row) && place_.has_unit(Place<K>::units_to(run) + unit);
  }
  // Stores to the tape fill its padding too, or memory would read the rest of those sectors first.
  __forceinline__ bool has_room(int row, int run, int unit) const {
    constexpr int kPadded = K::kRow.padded(K::kWidth);
    if constexpr (!kIsTape || kPadded == K::kWidth) return has(row, run, unit);
    return wanted_ && place_.has_row(row) && place_.unit + Place<K>::units_to(run) + unit < kPadded;
  }

  Place<K> place_;
  long long pitch_;
  long long stride_;
  T* first_;
  bool wanted_;
};

// A thread's part of a state between steps, in global memory. A warp's lanes lie side by side in
// memory, so that each of its accesses is whole cache lines.
template <class K>
class CarriedRuns {
 public:
  __forceinline__ CarriedRuns(float* states, int state, const Place<K>& place, bool wanted = true)
      : place_(place), wanted_(wanted) {
    const long long row = state * round_up(place.batch, kSlabRows) + place.sequence / 8 * 8;
    const int run = place.unit / K::kRun;
    first_ = states + row * kPitch + run / 4 * kWarpRun + place.sequence % 8 * 16 + run % 4 * 4;
  }

  __forceinline__ RawRun<K, float> load(int row, int run) const {
    RawRun<K, float> raw{};
#pragma unroll
    for (int unit = 0; unit < K::kRun; unit += 4) {
      load_words<4>(raw.words + unit, at(row, run, unit), has(row, run));
    }
    return raw;
  }

  __forceinline__ void store(const float (&values)[K::kRun], int row, int run) const {
    const auto raw = RawRun<K, float>::of(values);
#pragma unroll
    for (int unit = 0; unit < K::kRun; unit += 4) {
      store_words<4>(at(row, run, unit), raw.words + unit, has(row, run));
    }
  }

 private:
  static constexpr int kPitch = K::kGeometry.padded_units;
  static constexpr int kWarpRun = 32 * K::kRun;

  __forceinline__ float* at(int row, int run, int unit) const {
    return first_ + Place<K>::sequences_to(row) * kPitch + run * kWarpRun + unit * 32;
  }
  __forceinline__ bool has(int row, int run) const {
    return wanted_ && place_.has_row(row) && place_.has_unit(Place<K>::units_to(run));
  }

  Place<K> place_;
  float* first_;
  bool wanted_;
};

// The same in shared memory, where a block keeps its tiles.
template <class K>
class KeptRuns {
 public:
  __forceinline__ KeptRuns(int index, const Place<K>& place)
      : first_(reinterpret_cast<uint4*>(panel_memory + place.kept_at) +
               index * K::kThreadRows * K::kRuns * kVectors * kThreads) {}

  __forceinline__ RawRun<K, float> load(int row, int run) const {
    RawRun<K, float> raw;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const uint4 v = *at(row, run, i);
      unsigned* const words = raw.words + 4 * i;
      words[0] = v.x, words[1] = v.y, words[2] = v.z, words[3] = v.w;
    }
    return raw;
  }

  __forceinline__ void store(const float (&values)[K::kRun], int row, int run) const {
    const auto raw = RawRun<K, float>::of(values);
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const unsigned* const words = raw.words + 4 * i;
      *at(row, run, i) = {words[0], words[1], words[2], words[3]};
    }
  }

 private:
  static constexpr int kVectors = K::kRun / 4;
  static constexpr int kThreads = 32 * K::kGeometry.team_warps;

  __forceinline__ uint4* at(int row, int run, int vector) const {
    return first_ + ((row * K::kRuns + run) * kVectors + vector) * kThreads;
  }

  uint4* first_;
};

// `Runs` for a view that holds either the kernel's elements or f32.
template <class K>
class EitherRuns {
  using Element = typename K::Element;

 public:
  using Fetched = RawRun<K, float>;

  __forceinline__ EitherRuns(const View& view, int step, const Place<K>& place, bool wanted = true)
      : view_(view), step_(step), place_(place), wanted_(wanted) {}

  __forceinline__ Fetched fetch(int row, int run) const {
    Fetched fetched{};
    if (is_wide()) {
      as<float>().load_into(fetched.words, row, run);
    } else {
      as<Element>().load_into(fetched.words, row, run);
    }
    return fetched;
  }

  __forceinline__ void decode(const Fetched& fetched, float (&values)[K::kRun]) const {
    RawRun<K, Element> narrow;
#pragma unroll
    for (int i = 0; i < K::kRun * sizeof(Element) / 4; ++i) narrow.words[i] = fetched.words[i];
#pragma unroll
    for (int unit = 0; unit < K::kRun; ++unit) {
      values[unit] = is_wide() ? fetched[unit] : narrow[unit];
    }
  }

  __forceinline__ void read(float (&values)[K::kRun], int row, int run) const {
    decode(fetch(row, run), values);
  }

  __forceinline__ void store(const float (&values)[K::kRun], int row, int run) const {
    if (!wanted_) return;
    if (is_wide()) {
      as<float>().store(values, row, run);
    } else {
      as<Element>().store(values, row, run);
    }
  }

 private:
  __forceinline__ bool is_wide() const { return Either<Element>::is_wide(view_); }
  template <class T>
  __forceinline__ Runs<K, T> as() const {
    return {view_, step_, place_, wanted_};
  }

  View view_;
  int step_;
  Place<K> place_;
  bool wanted_;
};

}  // namespace rondo::cuda
