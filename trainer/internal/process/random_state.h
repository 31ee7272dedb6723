#pragma once

#include <levin/core/internal/dispatch/generators.h>
#include <levin/core/state.h>

#include <list>
#include <string>
#include <vector>

namespace levin::internal {

/// The default generators of the CPU and of the devices that this process drives.
class Generators {
 public:
  explicit Generators(const std::vector<torch::Device>& devices);

  State state_dict() const;
  /// Devices' states are matched by position, and left out if they are of another kind.
  void load_state_dict(const State& state);
  /// Throws a CheckpointError if `load_state_dict` would fail. Changes nothing.
  void check_state_dict(const State& state) const;
  /// Gives each generator a stream of its own.
  void seed(uint64_t seed);

 private:
  friend class RandomFork;

  at::Generator cpu_;
  std::vector<at::Generator> devices_;
  std::string device_kind_;
};

/// Puts the generators back as they were, so that what this thread does in its scope leaves no trace.
/// One that another thread has drawn from meanwhile stays as it is.
class RandomFork {
 public:
  explicit RandomFork(const Generators& generators);

 private:
  std::list<GeneratorFork> forks_;
};

}  // namespace levin::internal
