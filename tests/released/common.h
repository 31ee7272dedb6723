// What the tests of this folder share. They use nothing from the other folders, which change.
#pragma once

#include <levin/levin.h>

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>

#include <cstdlib>
#include <filesystem>
#include <set>
#include <stdexcept>
#include <string>

namespace released {

using Catch::Approx;
using levin::Batch;
using levin::Context;
using levin::Stage;
using levin::State;
using torch::Tensor;
using torch::optim::Optimizer;

/// A new folder that is removed with everything in it. Levin prints nothing while it lives.
class Scratch {
 public:
  Scratch() {
    std::string name = std::filesystem::temp_directory_path() / "levin-released-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("Cannot create " + name);
    path = name;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::filesystem::path path;

 private:
  levin::MessageRedirect silence_{[](levin::MessageKind, std::string_view) {}};
};

/// The overrides that an object has, and those of them that have been called.
class Overrides {
 public:
  void note(const char* name) const { called_.insert(name); }
  bool was_called(const std::string& name) const { return called_.contains(name); }
  size_t count() const { return called_.size(); }

 private:
  mutable std::set<std::string> called_;
};

/// Eight samples of y = 2x.
inline levin::TensorDataset doubles() {
  const Tensor x = torch::linspace(-1, 1, 8).unsqueeze(1);
  return levin::TensorDataset({x, 2 * x});
}

inline levin::DataLoader two_batches() { return levin::DataLoader(doubles(), {.batch_size = 4}); }

/// Learns the slope of a line, from 0.
class Slope : public levin::Module {
 public:
  Tensor forward(const Tensor& x) { return x * slope; }
  Tensor error(const Batch& batch) { return torch::mse_loss(forward(batch[0]), batch[1]); }

  Tensor training_step(const Batch& batch, int64_t /*batch_idx*/) override { return error(batch); }
  void validation_step(const Batch& batch, int64_t /*batch_idx*/) override { log("val_loss", error(batch)); }
  void test_step(const Batch& batch, int64_t /*batch_idx*/) override { log("test_loss", error(batch)); }
  Batch predict_step(const Batch& batch, int64_t /*batch_idx*/) override { return forward(batch[0]); }
  levin::Optimizers configure_optimizers() override { return levin::optim::sgd(parameters(), {.lr = 0.5}); }
  std::shared_ptr<levin::Module> replicate() const override { return std::make_shared<Slope>(); }

  double value() const { return slope.item<double>(); }

  Tensor slope = register_parameter("slope", torch::zeros({1}));
};

/// Where Slope is after `steps` steps on `two_batches`, in each of which the mean of x * x is 3/7.
inline Approx slope_after(int steps) { return Approx(2 * (1 - std::pow(4.0 / 7, steps))).epsilon(1e-4); }

}  // namespace released

/// Overrides a function with one that notes the call in `overrides`, and then calls `Base`'s.
#define RELEASED_OVERRIDE(Result, name, parameters, arguments) \
  Result name parameters override {                            \
    overrides.note(#name);                                     \
    return Base::name arguments;                               \
  }
