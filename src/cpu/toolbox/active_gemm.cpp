// The large products of a batch with skipped steps. The active rows are gathered into pieces, so
// that the others cost nothing.
#include "base/small_list.h"
#include "base/views.h"
#include "cpu/toolbox/tensor_ops.h"
#include "stack/scratch.h"

namespace rondo::cpu {
namespace {

// A rehearsal cannot read the flags, so pieces have only these two sizes. The last one is padded.
constexpr int64_t kLongPiece = 512, kShortPiece = 64;

// The rows of a long matrix that one product takes.
struct Piece {
  int64_t size = 0;
  SmallList<int64_t, kLongPiece> rows;
};

class ActiveProduct {
 public:
  ActiveProduct(Call& call, const Gemm& gemm)
      : call_(call),
        gemm_(gemm),
        sum_(gemm.c.dtype() == DType::f32 ? gemm.c : take_rows(call, gemm.c.shape(), DType::f32)) {
    if (gemm.beta == 0) {
      map(call, {.op = MapOp::fill, .out = sum_});
    } else if (gemm.c.dtype() != DType::f32) {
      map(call, {.out = sum_, .a = gemm.c});
    }
  }

  void add(const Piece& piece) {
    const Arena::Scope scope(call_.arena);
    if (gemm_.column_flags) {
      return gemm(call_, {.a = gathered(gemm_.a.transpose(), piece).transpose(),
                          .b = gathered(gemm_.b, piece),
                          .c = sum_,
                          .beta = 1});
    }
    const Tensor results = gathered(sum_, piece);
    gemm(call_, {.a = gathered(gemm_.a, piece), .b = gemm_.b, .c = results, .beta = 1});
    for (int i = 0; i < piece.rows.size(); ++i) {
      kernels_of(call_).store(results.data<float>() + i * results.stride(0), results.size(1),
                              offset(view_of(sum_), 0, piece.rows[i]));
    }
  }

  void finish() {
    if (gemm_.c.dtype() != DType::f32) map(call_, {.out = gemm_.c, .a = sum_});
  }

 private:
  Tensor gathered(const Tensor& matrix, const Piece& piece) {
    Tensor rows = take_rows(call_, {piece.size, matrix.size(1)}, DType::f32);
    for (int i = 0; i < piece.size && !call_.arena.measuring(); ++i) {
      const View from = i < piece.rows.size() ? offset(view_of(matrix), 0, piece.rows[i]) : View();
      kernels_of(call_).load(from, matrix.size(1), rows.data<float>() + i * rows.stride(0));
    }
    return rows;
  }

  Call& call_;
  const Gemm& gemm_;
  Tensor sum_;
};

}  // namespace

void active_gemm(Call& call, const Gemm& whole) {
  const Tensor& flags = whole.row_flags ? whole.row_flags : whole.column_flags;
  if (!flags || flags.size(0) < 2 * kShortPiece) return gemm(call, whole);
  const Arena::Scope scope(call.arena);
  const int64_t rows = flags.size(0);
  if (call.arena.measuring()) {
    gemm(call, whole);
    ActiveProduct product(call, whole);
    product.add({kShortPiece, {}});
    if (rows >= kLongPiece) product.add({kLongPiece, {}});
    return;
  }
  const std::span<const uint8_t> bytes(flags.data<uint8_t>(), rows);
  const auto is_active = [](uint8_t flag) { return (flag & kActive) != 0; };
  int64_t left = std::ranges::count_if(bytes, is_active);
  // Gathering and short pieces cost about a third more for each row.
  if (4 * round_up(left, kShortPiece) > 3 * rows) return gemm(call, whole);
  ActiveProduct product(call, whole);
  for (int64_t row = 0; left > 0;) {
    Piece piece{left >= kLongPiece ? kLongPiece : kShortPiece, {}};
    for (; left > 0 && piece.rows.size() < piece.size; ++row) {
      if (!is_active(bytes[row])) continue;
      piece.rows.add(row);
      --left;
    }
    product.add(piece);
  }
  product.finish();
}

}  // namespace rondo::cpu
