#include <levin/callbacks/early_stopping.h>
#include <levin/core/weights.h>
#include <levin/optim/optimizer_state.h>
#include <levin/optim/optimizers.h>
#include <levin/plugins/io/state_file.h>
#include <levin/trainer/trainer.h>

#include "resumable_job.h"
#include "support/exchanged_model.h"
#include "support/messages.h"
#include "support/python_fixtures.h"
#include "support/simulated_gpu.h"

namespace levin::testing {
namespace {

// Written once by `checkpoint_exchange fit FOLDER 4 6`, half-way through the second epoch. Every
// later release must resume from it, so it is never written again.
const std::filesystem::path kFormat1File = LEVIN_TESTS_DIR "/fixtures/format_1.ckpt";

void check_ends_as_lightning_did(const std::filesystem::path& checkpoint,
                                 TrainerOptions options = {.accelerator = "cpu"}) {
  CAPTURE(checkpoint);
  const State hyperparameters = load_hyperparameters(checkpoint);
  Exchanged model(hyperparameters["width"].as_int(), hyperparameters["lr"].as_double());
  Trainer trainer(quiet(std::move(options)));
  trainer.fit(model, model.loader(), model.loader(),
              {.ckpt_path = checkpoint, .max_epochs = Exchanged::kEpochs});
  CHECK(trainer.global_step() == 16);
  const State expected = load_state(python_fixture("lightning_final_weights.pt"));
  const State weights = state_dict(model);
  for (const State& name : expected.keys()) {
    CAPTURE(name);
    CHECK(weights[name]
              .as_tensor()
              .to(torch::kFloat)
              .allclose(expected[name].as_tensor().to(torch::kFloat), 1e-4, 1e-5));
  }
}

TEST_CASE("A fit continues from Lightning's checkpoint, whenever that was saved") {
  const CapturedMessages messages;
  const std::string moment = GENERATE("epoch_end", "validation_end", "last_batch", "mid_epoch", "after_fit");
  check_ends_as_lightning_did(python_fixture("lightning_" + moment + ".ckpt"));
  CHECK_THAT(messages.text, Has("Lightning's"));
}

// The twin of Reordered in parity/fixtures_checkpoints.py.
struct Reordered : Module {
  Reordered() {
    automatic_optimization = false;
    const torch::nn::Linear first(3, 3);
    for (const char* name : {"critic_out", "critic_in"}) register_module(name, torch::nn::Linear(3, 3));
    const auto echo = register_module("echo", std::make_shared<torch::nn::Module>());
    echo->register_parameter("weight", first->weight);
    echo->register_parameter("bias", torch::zeros(3));
    register_module("second", torch::nn::Linear(3, 3));
    for (const auto& frozen : register_module("frozen", torch::nn::Linear(3, 3))->parameters())
      frozen.set_requires_grad(false);
    register_module("norm", torch::nn::BatchNorm1d(3));
    register_module("first", first);
  }
  Optimizers configure_optimizers() override {
    std::map<std::string, std::vector<torch::Tensor>> groups;
    for (const auto& item : named_parameters()) {
      groups[item.key().starts_with("critic") ? "critic" : item.key().substr(item.key().find('.') + 1)]
          .push_back(*item);
    }
    optimizers = {optim::adam({{.params = groups["weight"]}, {.params = groups["bias"]}}),
                  optim::adam(groups["critic"])};
    return {{.optimizer = optimizers[0]}, {.optimizer = optimizers[1]}};
  }
  torch::Tensor training_step(const Batch&, int64_t) override { return {}; }

  std::vector<optim::OptimizerPtr> optimizers;
};

TEST_CASE("Lightning's moments follow their weights into a module that registers them in another order") {
  const CapturedMessages messages;
  const TempDir folder;
  State checkpoint = load_state(python_fixture("lightning_reordered.ckpt"));
  const std::string wrapper = GENERATE("", "_orig_mod.");
  State wrapped;
  for (const State& name : checkpoint["state_dict"].keys())
    wrapped.set(wrapper + name.as_string(), checkpoint["state_dict"][name]);
  checkpoint.set("state_dict", wrapped);
  save_state(checkpoint, folder / "l.ckpt");

  Reordered model;
  Trainer(quiet({.accelerator = "cpu"}))
      .fit(model, numbers({1}), {.ckpt_path = folder / "l.ckpt", .max_epochs = 2});
  const auto named = model.named_parameters();
  const auto namer = [&](const torch::Tensor& weight) {
    return std::ranges::find_if(named, [&](const auto& item) { return item->is_same(weight); })->key();
  };
  size_t found = 0;
  for (const auto& optimizer : model.optimizers) {
    const State saved = optim::state_dict(*optimizer, namer);
    for (const State& group : saved["param_groups"].values()) {
      for (size_t i = 0; i < group["params"].size(); ++i) {
        const State* entry = saved["state"].find(group["params"][i]);
        if (entry == nullptr) continue;
        CAPTURE(group["param_names"][i]);
        CHECK((*entry)["exp_avg"] == checkpoint["moments"][group["param_names"][i]]);
        ++found;
      }
    }
  }
  CHECK(found == 11);
}

TEST_CASE("An evaluation takes its weights from any file that load_weights takes") {
  const CapturedMessages messages;
  const TempDir folder;
  Regressor trained;
  Trainer(quiet({.accelerator = "cpu", .max_epochs = 1})).fit(trained, regression_data(4));
  const State weights = state_dict(trained);
  State wrapped;
  for (const State& name : weights.keys()) wrapped.set("module." + name.as_string(), weights[name]);
  for (const auto& [name, contents] :
       {std::pair("w.safetensors", weights), std::pair("w.ckpt", State::dict({{"state_dict", wrapped}})),
        std::pair("w.pt", State::dict({{"net", wrapped}, {"global_step", "all"}}))}) {
    CAPTURE(name);
    save_state(contents, folder / name);
    Regressor model;
    Trainer trainer(quiet({.accelerator = "cpu"}));
    CHECK_ERROR(trainer.fit(model, regression_data(4), {.ckpt_path = folder / name, .max_epochs = 1}),
                CheckpointError, Has("weights alone"));
    trainer.test(model, regression_data(4), {.ckpt_path = folder / name});
    CHECK(same_weights(model, trained));
  }
}

struct Anchored : torch::optim::SGD {
  explicit Anchored(const torch::Tensor& given)
      : SGD({given}, torch::optim::SGDOptions(0.1).momentum(0.9)),
        weight(given),
        anchor(given.detach().clone()) {}
  torch::Tensor step(LossClosure closure) override {
    SGD::step(closure);
    return weight.detach().copy_(anchor.lerp_(weight.detach(), 0.5));
  }

  torch::Tensor weight;
  torch::Tensor anchor;
};

struct SavedAnchored : Anchored {
  using Anchored::Anchored;
  void save(torch::serialize::OutputArchive& archive) const override { archive.write("anchor", anchor); }
  void load(torch::serialize::InputArchive& archive) override { archive.read("anchor", anchor); }
};

TEST_CASE(
    "A derived optimizer's own state is resumed and follows the module, or the fit begins with a warning") {
  const SimulatedGpus gpus;
  const CapturedMessages messages;
  const TempDir folder;
  std::shared_ptr<SavedAnchored> latest;
  Regressor unbroken;
  Regressor continued;
  Regressor resumed;
  for (Regressor* model : {&unbroken, &continued, &resumed}) {
    model->make_optimizers = [&](Regressor& self) {
      latest = std::make_shared<SavedAnchored>(self.hidden->weight);
      return latest;
    };
  }
  const TrainerOptions options = quiet({.accelerator = "sim", .devices = 1});
  const DataLoader data = regression_data(4);
  Trainer(options).fit(unbroken, data, {.max_steps = 6});
  CHECK(latest->anchor.is_cpu());
  Trainer trainer(options);
  trainer.fit(continued, data, {.max_steps = 3});
  trainer.save_checkpoint(continued, folder / "a.ckpt");
  trainer.fit(continued, data, {.max_steps = 6});
  Trainer(options).fit(resumed, data, {.ckpt_path = folder / "a.ckpt", .max_steps = 6});
  CHECK(same_weights(continued, unbroken));
  CHECK(same_weights(resumed, unbroken));
  CHECK_THAT(messages.text, !Has("Anchored"));

  Regressor forgetful;
  forgetful.make_optimizers = [](Regressor& self) { return std::make_shared<Anchored>(self.hidden->weight); };
  Trainer(options).fit(forgetful, data, {.max_steps = 1});
  CHECK_THAT(messages.text, Has("Anchored keeps beyond the state of SGD"));
}

TEST_CASE("A fit continues from the file of format 1") {
  const CapturedMessages messages;
  CHECK(load_state(kFormat1File)["levin"]["format_version"] == 1);
  check_ends_as_lightning_did(kFormat1File);
  CHECK(messages.warnings.empty());
}

TEST_CASE("Another device, precision or number of ranks resumes, with a note") {
  const CapturedMessages messages;
  SECTION("device") {
    const SimulatedGpus gpus;
    check_ends_as_lightning_did(kFormat1File, {.accelerator = "sim", .devices = 1});
    CHECK_THAT(messages.text, Has("device") && Has("not exact") && Has("deterministic"));
  }
  SECTION("precision") {
    check_ends_as_lightning_did(kFormat1File, {.accelerator = "cpu", .precision = 64});
    CHECK_THAT(messages.text, Has("precision") && Has("not exact"));
  }
  SECTION("ranks") {
    const ResumableJob job(2);
    job.run({"--max_steps=3"});
    CHECK_THAT(job.run({"--devices=3", "--max_steps=5"}),
               Has("ranks was 2 and is now 3") && Has("rank 2 ended at step 5"));
    CHECK_THAT(job.run({"--devices=1"}), Has("ranks was 3 and is now 1") && Has("rank 0 ended at step 12"));
  }
}

TEST_CASE("A resume on a GPU is exact, also after a background save") {
  const SimulatedGpus gpus;
  const CapturedMessages messages;
  const TempDir folder;
  const auto fit = [&](const RunOptions& limits) {
    torch::manual_seed(limits.ckpt_path.empty() ? 1 : 2);
    Resumable model;
    Trainer({.accelerator = "sim",
             .async_checkpointing = true,
             .default_root_dir = folder.path(),
             .deterministic = true,
             .devices = 1,
             .enable_model_summary = false,
             .enable_progress_bar = false,
             .logger = false})
        .fit(model, regression_data(16, {.batch_size = 4, .seed = 1, .shuffle = true}), limits);
    return state_dict(model);
  };
  const State unbroken = fit({.max_steps = 7});
  fit({.max_steps = 3});
  CHECK(fit({.ckpt_path = "last", .max_steps = 7}) == unbroken);
}

TEST_CASE("A run that stopped early stays stopped, until the criteria change") {
  const CapturedMessages messages;
  const TempDir folder;
  const auto epochs_after_fit = [&](int patience) {
    Exchanged model;
    Trainer trainer(
        {.accelerator = "cpu",
         .callbacks = {early_stopping({.min_delta = 100, .monitor = "val_loss", .patience = patience})},
         .ckpt_path = "last",
         .default_root_dir = folder.path(),
         .logger = false,
         .max_epochs = 9});
    CHECK(trainer.fit(model, model.loader(), model.loader()).stop_reason == StopReason::requested);
    return trainer.current_epoch();
  };
  CHECK(epochs_after_fit(1) == 2);
  CHECK(epochs_after_fit(1) == 2);
  CHECK_THAT(messages.text, Has("had stopped this run"));
  CHECK(epochs_after_fit(3) == 4);
}

TEST_CASE("A checkpoint that cannot be used is an error that names it, and leaves the model untouched") {
  const TempDir folder;
  const auto path = folder / "bad.ckpt";
  State checkpoint = load_state(kFormat1File);
  const auto change = [&](const char* outer, const State& inner, State value) {
    State entry = checkpoint[outer];
    entry.set(inner, std::move(value));
    checkpoint.set(outer, std::move(entry));
  };
  const auto refused = [&](const std::string& cause) {
    Exchanged model;
    Trainer trainer(quiet({.accelerator = "cpu", .ckpt_path = path, .max_epochs = 3}));
    CHECK_ERROR(trainer.fit(model, model.loader()), CheckpointError, Has("bad.ckpt") && Has(cause));
    CHECK(state_dict(model) == state_dict(Exchanged()));
    // The Trainer has kept nothing of the file.
    trainer.fit(model, model.loader(), {.ckpt_path = kFormat1File});
    CHECK(trainer.global_step() == 12);
  };
  const auto saved_and_refused = [&](const std::string& cause) {
    save_state(checkpoint, path);
    refused(cause);
  };
  const CapturedMessages silence;
  SECTION("absent") { refused("No such file"); }
  SECTION("cut") {
    write_file(path, read_file(kFormat1File).substr(0, 5000));
    refused("cut short");
  }
  SECTION("newer") {
    change("levin", "format_version", 2);
    saved_and_refused("newer Levin");
  }
  SECTION("weights alone") {
    checkpoint.erase("optimizer_states");
    saved_and_refused("load_weights");
  }
  SECTION("another model's optimizer") {
    change("optimizer_states", 0,
           checkpoint["optimizer_states"][0].map_tensors(
               [](const torch::Tensor& tensor) { return tensor.dim() == 2 ? tensor.t() : tensor; }));
    saved_and_refused("hidden.weight");
  }
  SECTION("a malformed random state") {
    change("levin", "ranks", checkpoint["levin"]["ranks"].map_tensors([](const torch::Tensor& tensor) {
      return tensor.scalar_type() == torch::kByte ? tensor.slice(0, 0, 10) : tensor;
    }));
    saved_and_refused("random");
  }
  SECTION("no ranks") {
    change("levin", "ranks", State::list());
    saved_and_refused("");
  }
}

}  // namespace
}  // namespace levin::testing
