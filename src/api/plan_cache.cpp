#include "api/plan_cache.h"

#include <vector>

#include "api/call.h"
#include "base/per_thread.h"

namespace rondo {
namespace {

constexpr size_t kCapacity = 64;

// All that a plan's scratch can depend on beside its problem: which tensors exist, their types,
// strides and alignment, and which states are updated in place.
class Layouts {
 public:
  explicit Layouts(const ForwardArguments& arguments) {
    add_common(arguments);
    add(arguments.lengths.values);
    facts_.push_back(arguments.lengths.on_host ? 1 : 0);
  }

  explicit Layouts(const BackwardArguments& arguments) {
    add_common(arguments);
    add(arguments.dx);
    add(arguments.dinputs);
    for (const Parameters& layer : arguments.dparameters) add(layer.matrices);
  }

  bool operator==(const Layouts&) const = default;

 private:
  void add(const View& view) {
    if (view.data == nullptr) return facts_.push_back(-1);
    const auto misalignment = static_cast<int64_t>(reinterpret_cast<uintptr_t>(view.data) % 16);
    facts_.insert(facts_.end(),
                  {int64_t{view.type} * 16 + misalignment, view.step, view.sequence, view.unit});
  }
  template <int kCapacity>
  void add(const SmallList<View, kCapacity>& views) {
    for (const View& view : views) add(view);
  }

  void add_common(const PassArguments& arguments) {
    facts_.reserve(64 + 24 * arguments.parameters.size());
    add(arguments.x);
    add(arguments.outputs);
    add(arguments.states_in);
    add(arguments.states_out);
    for (int i = 0; i < arguments.states_in.size(); ++i) {
      facts_.push_back(arguments.states_in[i].data == arguments.states_out[i].data ? 1 : 0);
    }
    for (const Parameters& layer : arguments.parameters) add(layer.matrices);
  }

  std::vector<int64_t> facts_;
};

struct Entry {
  PlanChoice choice;
  int64_t revision;
  Layouts layouts;
  std::shared_ptr<const PassPlan> plan;
};

bool same_choice(const PlanChoice& a, const PlanChoice& b) {
  return a.rank == b.rank && a.tier == b.tier && a.form == b.form && a.gpu == b.gpu;
}

// The most recently used entry comes first. Each thread has its own list, so that calls never wait
// for each other, and a forked child cannot inherit a held lock.
using RecentEntries = std::vector<std::unique_ptr<Entry>>;

template <class Arguments>
std::shared_ptr<const PassPlan> look_up(const Problem& problem, const PlanChoice& choice,
                                        const Arguments& arguments) {
  const Backend backend = backend_for(problem.device);
  const int64_t revision = backend.recurrence.revision();
  Layouts layouts(arguments);
  auto& entries = per_thread<RecentEntries>();
  auto found = std::ranges::find_if(entries, [&](const std::unique_ptr<Entry>& entry) {
    return entry->plan->problem == problem && entry->revision == revision &&
           entry->layouts == layouts && same_choice(entry->choice, choice);
  });
  if (found == entries.end()) {
    auto plan = std::make_shared<const PassPlan>(plan_pass(backend, problem, choice, arguments));
    if (entries.size() == kCapacity) entries.pop_back();
    entries.push_back(
        std::make_unique<Entry>(Entry{choice, revision, std::move(layouts), std::move(plan)}));
    found = entries.end() - 1;
  }
  std::rotate(entries.begin(), found, found + 1);
  return entries.front()->plan;
}

}  // namespace

std::shared_ptr<const PassPlan> plan_for(const Problem& problem, const PlanChoice& choice,
                                         const ForwardArguments& arguments) {
  return look_up(problem, choice, arguments);
}

std::shared_ptr<const PassPlan> plan_for(const Problem& problem, const PlanChoice& choice,
                                         const BackwardArguments& arguments) {
  return look_up(problem, choice, arguments);
}

}  // namespace rondo
