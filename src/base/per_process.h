#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace headrace {

/// Differs between a process and the children that it forks.
uint64_t fork_generation();

/// A lazily built T that a forked child never inherits: the parent's may hold locked mutexes and
/// threads that no longer exist, so the child builds its own. No T is ever destroyed, which suits
/// objects that live as long as the process. Building a T must be cheap, since racing threads may
/// each build one.
template <typename T>
class PerProcess {
 public:
  T& operator*() const {
    const uint64_t generation = fork_generation();
    Slot* current = slot_.load(std::memory_order_acquire);
    if (current != nullptr && current->generation == generation) return current->value;
    auto fresh = std::make_unique<Slot>(generation);
    return slot_.compare_exchange_strong(current, fresh.get()) ? fresh.release()->value
                                                               : current->value;
  }
  T* operator->() const { return &**this; }

 protected:
  struct Slot {
    explicit Slot(uint64_t born_in) : generation(born_in) {}
    uint64_t generation;
    T value{};
  };

  mutable std::atomic<Slot*> slot_ = nullptr;
};

/// A PerProcess for a member of an object that ends: the T of this process ends with it.
template <typename T>
class OwnedPerProcess : public PerProcess<T> {
 public:
  ~OwnedPerProcess() {
    auto* slot = this->slot_.load();
    if (slot != nullptr && slot->generation == fork_generation()) delete slot;
  }
};

}  // namespace headrace
