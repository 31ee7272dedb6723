#pragma once

#include <torch/optim/optimizer.h>
#include <torch/types.h>

// These change a parameter together with its gradient and its optimizer state. They work in place, so
// the module's member stays valid, and they keep the count of steps. During a fit, call them between
// optimizer steps and then call `Context::parameters_changed`. LBFGS is refused, and an
// optimizer of your own must be an Algorithm.
namespace levin::optim {

/// Appends `values` along `dim`. Their state is that of weights which have never stepped.
void grow_parameter(torch::optim::Optimizer& optimizer, const torch::Tensor& parameter,
                    const torch::Tensor& values, int64_t dim = 0);

/// Keeps the slices along `dim` that `keep` picks, with their state. `keep` is a boolean mask, or
/// indices, which may reorder and repeat.
void prune_parameter(torch::optim::Optimizer& optimizer, const torch::Tensor& parameter,
                     const torch::Tensor& keep, int64_t dim = 0);

/// Gives the parameter a copy of `values`, of any shape. Its moments start anew and its gradient goes.
void replace_parameter(torch::optim::Optimizer& optimizer, const torch::Tensor& parameter,
                       const torch::Tensor& values);

}  // namespace levin::optim
