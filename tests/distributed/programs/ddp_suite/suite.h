// Scenarios that every rank of one launch runs, on any devices and any number of ranks. The program
// does without Catch2, so that it also builds where only the GPU toolchain is installed.
#pragma once

#include <levin/core/errors.h>
#include <levin/plugins/training_type/ddp.h>
#include <levin/trainer/trainer.h>

#include "support/models.h"

#include <functional>
#include <string>
#include <string_view>

namespace levin::testing {

/// The launch: its devices and ranks.
class Ranks {
 public:
  Ranks(TrainerOptions devices, std::string backend);

  /// `options` on the launch's devices.
  TrainerOptions spread(TrainerOptions options, DDPOptions ddp = {}) const;
  Trainer trainer(TrainerOptions options, DDPOptions ddp = {}) const {
    return Trainer(spread(quiet(std::move(options)), std::move(ddp)));
  }
  /// A single process on this rank's device, to compare with.
  Trainer alone(TrainerOptions options) const;

  Collectives& collectives() const { return first_.collectives(); }
  torch::Device device() const { return first_.device(); }
  int rank() const { return first_.global_rank(); }
  int64_t size() const { return first_.world_size(); }
  const std::string& backend() const { return backend_; }
  bool is_last() const { return rank() == size() - 1; }

  /// Whether all ranks have the same value, to the bit.
  bool agree_on(const State& state) const;
  bool agree_on_weights(const torch::nn::Module& module) const;

 private:
  TrainerOptions devices_;
  std::string backend_;
  Trainer first_;
};

/// The largest difference between two modules' weights and buffers.
double distance(const torch::nn::Module& left, const torch::nn::Module& right);

/// Registers a scenario. The command line picks them by `group`.
struct Scenario {
  Scenario(std::string group, std::string name, std::function<void(const Ranks&)> body);
};

/// Runs before the first Trainer is built, if a file sets it.
inline void (*prepare_devices)(const TrainerOptions&) = nullptr;

[[noreturn]] void fail_expectation(std::string_view what, const char* file, int line);

/// The message of the `Error` that `action` throws, or "".
template <class Error, class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

inline bool has(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

}  // namespace levin::testing

#define EXPECT(...) \
  ((__VA_ARGS__) ? void() : levin::testing::fail_expectation(#__VA_ARGS__, __FILE__, __LINE__))

#define EXPECT_BELOW(value, limit)                      \
  if (const double found = (value); !(found < (limit))) \
  levin::testing::fail_expectation(c10::str(#value, " is ", found, ", not below ", limit), __FILE__, __LINE__)

#define SCENARIO_OF(group, name)                       \
  void name(const Ranks& ranks);                       \
  const Scenario name##_scenario(#group, #name, name); \
  void name(const Ranks& ranks)
