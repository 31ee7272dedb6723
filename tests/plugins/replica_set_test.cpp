#include <levin/core/activation_checkpoint.h>
#include <levin/plugins/training_type/internal/dp/replica_set.h>

#include "support/checks.h"

#include <c10/core/InferenceMode.h>
#include <torch/nn.h>

namespace levin::testing {
namespace {

/// Layers that hold their weights in unusual ways. The simulated GPUs lack their kernels, so these
/// replicas all live on the CPU.
struct TokenScorer : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& tokens, bool checkpoints = false) {
    const torch::Tensor states = std::get<0>(memory(table(tokens)));
    const auto score = [this](const torch::Tensor& x) { return head(x).tanh(); };
    return checkpoints ? activation_checkpoint(score, states.select(1, -1)) : score(states.select(1, -1));
  }

  torch::nn::Embedding table =
      register_module("table", torch::nn::Embedding(torch::nn::EmbeddingOptions(9, 4).sparse(true)));
  torch::nn::LSTM memory =
      register_module("memory", torch::nn::LSTM(torch::nn::LSTMOptions(4, 5).batch_first(true)));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(5, 2));
};

}  // namespace

TEST_CASE("replicas give one module's gradients, through two passes and after inference mode") {
  torch::manual_seed(0);
  TokenScorer root;
  root.to(torch::kDouble);
  const torch::Tensor first = torch::randint(9, {7, 3});
  const torch::Tensor second = torch::randint(9, {2, 3});
  const auto gradients_of = [&](const torch::Tensor& loss) {
    root.zero_grad();
    loss.backward();
    CHECK(root.table->weight.grad().is_sparse());
    std::vector<torch::Tensor> gradients;
    for (const torch::Tensor& parameter : root.parameters())
      gradients.push_back(parameter.grad().to_dense().flatten());
    return torch::cat(gradients);
  };

  internal::ReplicaSet replicas(root, [] { return std::make_shared<TokenScorer>(); },
                                {torch::kCPU, torch::kCPU, torch::kCPU});
  const auto spread = [&](const torch::Tensor& tokens, bool checkpoints = false) {
    const auto work = [&](size_t /*index*/, torch::nn::Module& module, const Batch& chunk) {
      return Batch(module.as<TokenScorer>()->forward(chunk.tensor(), checkpoints));
    };
    return replicas.forward(tokens, work).tensor();
  };
  {
    const c10::InferenceMode inference;
    CHECK(spread(first).allclose(root.forward(first), 0, 1e-12));
  }
  const torch::Tensor wanted = gradients_of(root.forward(first).sum() * root.forward(second).sum());
  CHECK(wanted.abs().max().item<double>() > 0.01);
  CHECK(gradients_of(spread(first).sum() * spread(second, true).sum()).allclose(wanted, 0, 1e-12));
}

}  // namespace levin::testing
