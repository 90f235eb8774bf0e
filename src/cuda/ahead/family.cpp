#include "cuda/ahead/family.h"

#include <atomic>
#include <cmath>
#include <deque>
#include <mutex>

#include "cuda/ahead/background.h"
#include "cuda/ahead/listing.h"
#include "cuda/backend.h"
#include "cuda/driver/compilation.h"
#include "cuda/plan/planner.h"

namespace rondo::cuda {
namespace {

// A family reaches at least this far, however small the first call is.
constexpr int64_t kUsualBatch = 64;
constexpr int64_t kUsualSteps = 128;
constexpr size_t kRememberedFamilies = 64;

std::atomic<bool> compiles_ahead{false};

int64_t most_batch(const Problem& seen) { return std::max(2 * seen.batch, kUsualBatch); }
// A layer that is called for single steps stays so.
int64_t most_steps(const Problem& seen) {
  return seen.steps == 1 ? 1 : std::max(4 * seen.steps, kUsualSteps);
}

// The problems of the layer that has just met `seen`, with the likeliest first.
std::vector<Problem> family_of(Problem seen) {
  seen.stretches.clear();
  std::vector<Problem> shapes{seen};
  Problem other = seen;
  // Small batches change their plans often, so none of them is left out.
  for (other.batch = 1; other.batch <= most_batch(seen);
       other.batch += other.batch < kUsualBatch ? 1 : other.batch / 8) {
    for (other.steps = 1; other.steps <= most_steps(seen); other.steps *= 2)
      shapes.push_back(other);
  }
  // Any usual batch is about as likely as another, but a length seldom moves by a large factor.
  std::ranges::stable_sort(shapes.begin() + 1, shapes.end(), {}, [&](const Problem& problem) {
    const auto real = [](int64_t size) { return static_cast<double>(size); };
    const double octaves = std::log2(real(problem.steps) / real(seen.steps));
    return std::abs(real(problem.batch - seen.batch)) / real(most_batch(seen)) +
           octaves * octaves / 8;
  });
  if (!seen.train) return shapes;
  std::vector<Problem> family;
  for (const Problem& problem : shapes) {
    family.push_back(problem);
    family.emplace_back(problem).pass = seen.pass == Pass::forward ? Pass::backward : Pass::forward;
  }
  // Whoever trains also evaluates, but later.
  for (Problem problem : shapes) {
    problem.pass = Pass::forward;
    problem.train = problem.operand_masks = false;
    family.push_back(problem);
  }
  return family;
}

// Listing a family keeps every core busy for a moment, so a later miss within it must not repeat
// that.
bool is_new_family(const Gpu& gpu, const Problem& seen) {
  struct Listed {
    const Gpu* gpu;
    Problem layer;
    int64_t batch;
    int64_t steps;
  };
  static std::mutex mutex;
  static auto* const recent = new std::deque<Listed>;
  Problem layer = seen;
  layer.pass = Pass::forward;
  layer.steps = layer.batch = 0;
  layer.stretches.clear();
  const std::lock_guard lock(mutex);
  for (const Listed& it : *recent) {
    if (it.gpu == &gpu && it.layer == layer && seen.batch <= it.batch && seen.steps <= it.steps)
      return false;
  }
  if (recent->size() == kRememberedFamilies) recent->pop_front();
  recent->push_back({&gpu, layer, most_batch(seen), most_steps(seen)});
  return true;
}

void compile_family(const Gpu& gpu, const Problem& seen) {
  std::vector<KernelList> lists;
  for (const Problem& problem : family_of(seen)) {
    lists.emplace_back([&gpu, problem] { return kernels_of(gpu, problem, {}); });
  }
  compile_in_background(std::move(lists));
}

}  // namespace

void set_compile_ahead(bool on) { compiles_ahead = on; }

Handle load_with_family(Gpu& gpu, const Problem& problem, const KernelSource& source) {
  if (compiles_ahead && !gpu.is_stand_in() &&
      !Compilation(source, gpu.architecture()).read_from_cache() && is_new_family(gpu, problem)) {
    compile_family(gpu, problem);
  }
  return gpu.load(source);
}

}  // namespace rondo::cuda
