#pragma once

#include <levin/core/named_only.h>
#include <levin/core/state.h>

#include <torch/optim/optimizer.h>
#include <torch/types.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

// Names, defaults and arithmetic are those of Python's torch.optim.
namespace levin::optim {

using OptimizerPtr = std::shared_ptr<torch::optim::Optimizer>;

struct SGDOptions {
  NamedOnly _ = {};
  double dampening = 0;
  double lr = 1e-3;
  bool maximize = false;
  double momentum = 0;
  bool nesterov = false;
  double weight_decay = 0;
};

struct AdamOptions {
  NamedOnly _ = {};
  bool amsgrad = false;
  std::pair<double, double> betas = {0.9, 0.999};
  bool decoupled_weight_decay = false;
  double eps = 1e-8;
  double lr = 1e-3;
  bool maximize = false;
  double weight_decay = 0;
};

struct AdamWOptions {
  NamedOnly _ = {};
  bool amsgrad = false;
  std::pair<double, double> betas = {0.9, 0.999};
  double eps = 1e-8;
  double lr = 1e-3;
  bool maximize = false;
  double weight_decay = 1e-2;
};

/// Parameters with options of their own. An option that is unset is the optimizer's, and one that
/// the optimizer does not have is an error.
struct ParamGroup {
  NamedOnly _ = {};
  std::optional<bool> amsgrad = {};
  std::optional<std::pair<double, double>> betas = {};
  std::optional<double> dampening = {};
  std::optional<bool> decoupled_weight_decay = {};
  std::optional<double> eps = {};
  std::optional<double> lr = {};
  std::optional<bool> maximize = {};
  std::optional<double> momentum = {};
  /// Kept under "name" in the group's saved state. LibTorch's optimizers have no such option.
  std::optional<std::string> name = {};
  std::optional<bool> nesterov = {};
  /// A dict of any further options, by the names of their fields.
  State options = {};
  std::vector<torch::Tensor> params;
  std::optional<double> weight_decay = {};
};

/// Each makes a FusedOptimizer. A parameter that a group lists twice is updated once. The groups'
/// `options()` are LibTorch's `torch::optim::SGDOptions`, `AdamOptions` and `AdamWOptions`.
OptimizerPtr sgd(std::vector<torch::Tensor> parameters, SGDOptions options = {});
OptimizerPtr sgd(const std::vector<ParamGroup>& groups, SGDOptions options = {});
OptimizerPtr adam(std::vector<torch::Tensor> parameters, AdamOptions options = {});
OptimizerPtr adam(const std::vector<ParamGroup>& groups, AdamOptions options = {});
OptimizerPtr adamw(std::vector<torch::Tensor> parameters, AdamWOptions options = {});
OptimizerPtr adamw(const std::vector<ParamGroup>& groups, AdamWOptions options = {});

/// Adds a group, whose options start as a copy of the optimizer's defaults.
void add_param_group(torch::optim::Optimizer& optimizer, const ParamGroup& group);

/// A group's options under Python's names, such as "lr", "betas" and "weight_decay".
State group_options(const torch::optim::Optimizer& optimizer, size_t group);
/// Sets the options that the dict `values` names. An error changes none of them.
void set_group_options(torch::optim::Optimizer& optimizer, size_t group, const State& values);

}  // namespace levin::optim
