#include <levin/core/module.h>
#include <levin/plugins/io/state_file.h>
#include <levin/plugins/io/weights_file.h>

#include "support/checks.h"
#include "support/messages.h"
#include "support/python_fixtures.h"
#include "support/temp_dir.h"

namespace levin::testing {
namespace {

struct TiedNet : Module {
  torch::nn::Linear module = register_module("module", torch::nn::Linear(3, 3));
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(3));
  torch::Tensor tied = register_parameter("tied", module->weight);
};

State cloned_weights(const torch::nn::Module& module) {
  return state_dict(module).map_tensors([](const torch::Tensor& tensor) { return tensor.clone(); });
}

State with_name_prefix(const std::string& prefix, const State& weights) {
  State renamed;
  for (const State& name : weights.keys()) renamed.set(prefix + name.as_string(), weights[name]);
  return renamed;
}

TEST_CASE("Weights come back from each format") {
  const TempDir folder;
  const auto path = folder / "new" / GENERATE("w.ckpt", "w.pt", "w.pth", "w.safetensors");
  TiedNet from, to;
  from.save_hyperparameters({{"width", 3}});
  from.norm(torch::randn({4, 3}));
  save_weights(from, path);
  CHECK(load_weights(to, path).empty());
  CHECK(state_dict(to) == state_dict(from));
  CHECK(load_hyperparameters(path) == (path.extension() == ".ckpt" ? from.hparams() : State::dict()));
}

TEST_CASE("Python's weights load as people save them") {
  torch::nn::Linear line(3, 2);
  load_weights(*line, python_fixture(GENERATE("line.pt", "line_ddp_gpu.pth")));
  CHECK(line->weight.equal(torch::arange(6.0).view({2, 3})));
  CHECK(line->bias.equal(torch::tensor({6.0F, 7.0F})));
  CHECK(line->weight.requires_grad());
  CHECK_ERROR(load_weights(*line, python_fixture("line_whole_model.pt")), CheckpointError,
              Has("line_whole_model.pt") && Has("Linear") && Has("state_dict()"));
}

TEST_CASE("Wrappers' prefixes come off, and a child that is named module keeps its name") {
  const TempDir folder;
  const TiedNet from;
  TiedNet to;
  const std::string prefix = GENERATE("module.", "_orig_mod.", "_orig_mod.module.", "module._orig_mod.");
  const State weights = with_name_prefix(prefix, state_dict(from));
  save_state(State::dict({{GENERATE("model", "state_dict"), weights}, {"epoch", 1}}), folder / "w.pt");
  load_weights(to, folder / "w.pt");
  CHECK(state_dict(to) == state_dict(from));
}

TEST_CASE("A prefix picks one part of a larger model") {
  const TempDir folder;
  const TiedNet from;
  TiedNet to;
  State weights = with_name_prefix(GENERATE("net.", "net._orig_mod.", "module.net."), state_dict(from));
  weights.set("head.weight", torch::ones(1));
  save_state(weights, folder / "w.pt");
  load_weights(to, folder / "w.pt", {.prefix = "net."});
  CHECK(state_dict(to) == state_dict(from));
}

TEST_CASE("One name of a tied weight is enough, and batch norm's counter may be absent") {
  const TempDir folder;
  const TiedNet from;
  TiedNet to;
  State weights = state_dict(from);
  weights.erase(GENERATE("tied", "module.weight"));
  weights.erase("norm.num_batches_tracked");
  save_state(weights, folder / "w.safetensors");
  CHECK(load_weights(to, folder / "w.safetensors").empty());
  CHECK(to.tied.equal(from.tied));
}

TEST_CASE("Weights that do not fit are all listed, and loaded only on request") {
  const TempDir folder;
  const TiedNet from;
  TiedNet to;
  const State before = cloned_weights(to);
  State weights = state_dict(from);
  weights.erase("norm.bias");
  weights.set("extra", torch::ones(1));
  weights.set("module.bias", torch::ones(4));
  weights.set("norm.weight", torch::ones(3, torch::kComplexFloat));
  save_state(weights, folder / "w.pt");

  CHECK_ERROR(load_weights(to, folder / "w.pt"), CheckpointError,
              Has("w.pt") && Has("Missing: norm.bias") && Has("Unexpected: extra") &&
                  Has("Misshapen: module.bias") && Has("norm.weight"));
  CHECK(state_dict(to) == before);

  const CapturedMessages messages;
  const IncompatibleKeys skipped = load_weights(to, folder / "w.pt", {.strict = false});
  CHECK(skipped.missing_keys == std::vector<std::string>{"norm.bias"});
  CHECK(skipped.unexpected_keys == std::vector<std::string>{"extra"});
  CHECK(skipped.misshapen_keys == std::vector<std::string>{"module.bias", "norm.weight"});
  CHECK_THAT(messages.text, Has("norm.bias") && Has("extra") && Has("module.bias"));
  CHECK(to.tied.equal(from.tied));
  CHECK(before["module.bias"] == to.module->bias);
}

TEST_CASE("Weights are found under any key, and parts that fit alike are told apart by a prefix") {
  const TempDir folder;
  const TiedNet from;
  const TiedNet other;
  TiedNet to;
  const State weights = with_name_prefix("module.", state_dict(from));
  const State config = State::dict({{"width", 3}});
  const State critic = State::dict({{"tied", torch::ones(7)}});
  const std::array files = {
      State::dict({{"net", weights}, {"epoch", 3}}), State::tuple({3, weights}),
      State::dict({{"model", config}, {"nets", State::dict({{"D", critic}, {"G", weights}})}})};
  save_state(files.at(GENERATE(0U, 1U, 2U)), folder / "w.pt");
  load_weights(to, folder / "w.pt");
  CHECK(state_dict(to) == state_dict(from));

  const State both = State::dict({{"net", weights}, {"ema", state_dict(other)}});
  save_state(both, folder / "w.pt");
  CHECK(load_state(folder / "w.pt") == both);
  CHECK_ERROR(load_weights(to, folder / "w.pt"), CheckpointError, Has("'net.', 'ema.'") && Has("prefix"));
  load_weights(to, folder / "w.pt", {.prefix = "ema."});
  CHECK(state_dict(to) == state_dict(other));
}

}  // namespace
}  // namespace levin::testing
