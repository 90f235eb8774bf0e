#pragma once

#include <algorithm>
#include <cstdint>

#include "base/fail.h"
#include "base/integers.h"

namespace rondo {

// Scratch memory for the length of one operation, handed out like a stack. Its size is found by a
// rehearsal against an arena without memory, so that the size can never disagree with the use.
class Arena {
 public:
  static constexpr int64_t kAlignment = 256;

  Arena() = default;
  Arena(void* memory, int64_t bytes)
      : base_(round_up(reinterpret_cast<uintptr_t>(memory), kAlignment)),
        capacity_(bytes - static_cast<int64_t>(base_ - reinterpret_cast<uintptr_t>(memory))),
        measuring_(false) {}

  bool measuring() const { return measuring_; }
  int64_t peak_bytes() const { return peak_; }
  // With room to align any memory.
  int64_t needed_bytes() const { return peak_ == 0 ? 0 : peak_ + kAlignment; }

  // The most that can still be taken. A plan is rehearsed at its full length, and a shorter call
  // must cut any scratch that is only there for speed to this.
  int64_t room() const {
    return measuring_ ? INT64_MAX
                      : std::max<int64_t>(capacity_ - used_, 0) / kAlignment * kAlignment;
  }

  template <class T = char>
  T* take(int64_t count) {
    const uintptr_t address = base_ + used_;
    used_ += round_up(count * static_cast<int64_t>(sizeof(T)), kAlignment);
    peak_ = std::max(peak_, used_);
    if (!measuring_ && used_ > 0 && used_ > capacity_) {
      fail("internal error: the workspace has {} bytes and {} are used", capacity_, used_);
    }
    return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  // Gives back what was taken during its life.
  class Scope {
   public:
    explicit Scope(Arena& arena) : arena_(arena), used_(arena.used_) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { arena_.used_ = used_; }

   private:
    Arena& arena_;
    int64_t used_;
  };

 private:
  uintptr_t base_ = kAlignment;
  int64_t capacity_ = 0;
  int64_t used_ = 0;
  int64_t peak_ = 0;
  bool measuring_ = true;
};

}  // namespace rondo
