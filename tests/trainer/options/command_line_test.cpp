#include <levin/trainer/internal/options/table.h>

#include "commands.h"
#include "support/checks.h"
#include "support/grouped_digits.h"
#include "support/messages.h"
#include "support/process.h"

#include <cxxopts.hpp>

namespace levin::testing {
namespace {

struct OwnFlags {
  OwnFlags() {
    options.add_options("Model")("lr", "Learning rate", cxxopts::value(lr)->default_value("0.1"))(
        "w,widths", "Layer widths", cxxopts::value(widths)->default_value("8"))("encoder.depth", "Layers",
                                                                                cxxopts::value(depth));
    options.add_options()("b,batch-size", "Batch size", cxxopts::value(batch_size))(
        "v,verbose", "Say more", cxxopts::value(verbose))("text", "Input", cxxopts::value(text))("h,help",
                                                                                                 "Help");
    options.parse_positional("text");
  }

  internal::Command parse(std::vector<std::string> arguments) {
    return command_from(std::move(arguments), {}, &options, &result);
  }

  double lr = 0;
  std::vector<int> widths;
  int depth = 0;
  int batch_size = 32;
  bool verbose = false;
  std::string text;
  cxxopts::Options options{"train", "Trains a net."};
  cxxopts::ParseResult result;
};

}  // namespace

TEST_CASE("Flags go over the program's defaults, in any spelling") {
  const TrainerOptions options = options_from({"--max-epochs",
                                               "3",
                                               "--max_steps=-1",
                                               "--trainer.min_steps",
                                               "1e3",
                                               "--Precision",
                                               "BF16",
                                               "--limit_train_batches",
                                               "10",
                                               "--limit-val-batches",
                                               "0.5",
                                               "--limit_test_batches",
                                               "1",
                                               "--max_time",
                                               "00:01:00:00",
                                               "--gradient_clip_val",
                                               "1e-1",
                                               "--gradient_clip_algorithm",
                                               "Value",
                                               "--plugins",
                                               "a, b",
                                               "--default_root_dir",
                                               "my runs=1",
                                               "--check_val_every_n_epoch",
                                               "None",
                                               "--max_epochs",
                                               "4"},
                                              {.log_every_n_steps = 7, .max_epochs = 9, .max_steps = 100});
  CHECK(options.max_epochs == 4);
  CHECK(options.max_steps == -1);
  CHECK(options.min_steps == 1000);
  CHECK(options.log_every_n_steps == 7);
  CHECK(options.precision.name() == "bf16-mixed");
  CHECK(options.limit_train_batches == BatchLimit(10));
  CHECK(options.limit_val_batches == BatchLimit(0.5));
  CHECK(options.limit_test_batches == BatchLimit(1));
  CHECK(options.max_time.value().seconds() == 3600);
  CHECK(options.gradient_clip_val == 0.1);
  CHECK(options.gradient_clip_algorithm == "value");
  CHECK((options.plugins.items() == std::vector<PluginChoice>{"a", "b"}));
  CHECK(options.default_root_dir == "my runs=1");
  CHECK(options.check_val_every_n_epoch == std::nullopt);
}

TEST_CASE("A switch stands alone or takes a value") {
  const TrainerOptions options =
      options_from({"--deterministic", "--logger", "False", "--enable_checkpointing=no", "--benchmark", "0",
                    "--fast_dev_run", "--barebones"});
  CHECK(options.deterministic);
  CHECK_FALSE(options.logger);
  CHECK_FALSE(options.enable_checkpointing);
  CHECK(options.benchmark == false);
  CHECK(options.fast_dev_run == 1);
  CHECK(options.barebones);
  CHECK(options_from({"--fast_dev_run", "7"}).fast_dev_run == 7);
  CHECK(options_from({"--fast_dev_run", "false"}, {.fast_dev_run = 2}).fast_dev_run == 0);
}

TEST_CASE("On the command line a lone number of GPUs is a count") {
  CHECK(options_from({"--gpus", "2"}).gpus == DeviceRequest(2));
  CHECK(options_from({"--gpus", "-1"}).gpus == DeviceRequest(-1));
  CHECK(options_from({"--gpus", "2,"}).gpus == DeviceRequest{2});
  CHECK(options_from({"--gpus", "[3, 1]"}).gpus == DeviceRequest{3, 1});
}

TEST_CASE("A flag replaces the program's default for the other spelling") {
  CHECK_FALSE(options_from({"--gpus", "1"}, {.devices = 2}).devices.is_set());
  CHECK(options_from({"--use_distributed_sampler"}, {.replace_sampler_ddp = false}).replace_sampler_ddp);
  CHECK(options_from({"--gpus", "1", "--devices", "2"}).gpus == DeviceRequest(1));
}

TEST_CASE("A bad flag is named, with the way out") {
  CHECK_MISCONFIGURED(options_from({"--max_epoch", "3"}),
                      Has("--max_epoch ") && Has("Did you mean --max_epochs?"));
  CHECK_MISCONFIGURED(options_from({"-gpus", "1"}), Has("-gpus") && Has("Did you mean --gpus?"));
  CHECK_MISCONFIGURED(options_from({"-x"}), Has("-x is unknown"));
  CHECK_MISCONFIGURED(options_from({"--max_epochs"}), Has("--max_epochs needs a value"));
  CHECK_MISCONFIGURED(options_from({"--gpus", "--barebones"}), Has("--gpus needs a value"));
  CHECK_MISCONFIGURED(options_from({"--max_epochs", "3.5"}), Has("max_epochs=3.5") && Has("whole number"));
  CHECK_MISCONFIGURED(options_from({"--num_nodes", "4294967297"}), Has("num_nodes=4294967297"));
  CHECK_MISCONFIGURED(options_from({"--accumulate_grad_batches", "0"}), Has("accumulate_grad_batches=0"));
  CHECK_MISCONFIGURED(options_from({"--logger=maybe"}), Has("logger=maybe") && Has("true or false"));
  CHECK_MISCONFIGURED(options_from({"--max_time", "1:30"}), Has("max_time=1:30") && Has("DD:HH:MM:SS"));
  CHECK_MISCONFIGURED(options_from({"--gpus", "0", "1"}), Has("'1' is neither a flag"));
  CHECK_MISCONFIGURED(options_from({"--" + std::string(100'000, 'x')}), Has("xxx... is unknown"));
}

TEST_CASE("The program's own flags are read beside Levin's") {
  OwnFlags own;
  const auto command =
      own.parse({"-vb", "64", "--gpus", "2", "book.txt", "--lr=1e-3", "--widths", "4,5", "-w6"});
  CHECK(command.known.options.gpus == DeviceRequest(2));
  CHECK(own.verbose);
  CHECK(own.batch_size == 64);
  CHECK(own.text == "book.txt");
  CHECK(own.widths == std::vector{4, 5, 6});
  CHECK(own.result["lr"].as<double>() == 1e-3);

  own.parse({"--batch_size", "8", "--verbose", "No", "--", "--gpus"});
  CHECK(own.batch_size == 8);
  CHECK_FALSE(own.verbose);
  CHECK(own.text == "--gpus");

  const std::string long_word(100'000, 'x');
  own.options.add_options()("p", "A prompt", cxxopts::value<std::string>());
  own.parse({"-vp" + long_word});
  CHECK(own.result["p"].as<std::string>() == long_word);

  CHECK_MISCONFIGURED(own.parse({"-b", "--gpus", "2"}), Has("-b needs a value"));
  CHECK_MISCONFIGURED(own.parse({"-vq"}), Has("-vq is unknown"));
  CHECK_MISCONFIGURED(own.parse({"--batchsize", "8"}), Has("Did you mean --batch-size?"));
  CHECK_MISCONFIGURED(own.parse({"--lr", "0.5", "-b", "many"}), Has("batch-size=many"));
  CHECK_MISCONFIGURED(own.parse({"--lr", "0,5"}), Has("lr=0,5") && Has("Give a number"));
  own.options.add_options()("max-epochs", "Taken", cxxopts::value<int>());
  CHECK_MISCONFIGURED(own.parse({}), Has("--max-epochs") && Has("Levin's own"));
}

TEST_CASE("The program's own options come from config files, under its flags") {
  const TempDir folder;
  const std::string file = folder / "run.json";
  write_file(file, R"({"batch_size": "16", "verbose": "YES", "text": "a.txt", "encoder": {"depth": 3},
                      "model": {"lr": 1e-2, "widths": [1, 2]}, "trainer": {"max_steps": 4}})");
  OwnFlags own;
  const auto command = own.parse({"--config", file, "--print_config"});
  CHECK(command.known.options.max_steps == 4);
  CHECK(std::tie(own.batch_size, own.verbose, own.text, own.depth, own.lr) ==
        std::tuple(16, true, "a.txt", 3, 0.01));
  CHECK(own.widths == std::vector{1, 2});

  OwnFlags flagged;
  flagged.parse({"-w", "7", "b.txt", "--config", file});
  CHECK(flagged.widths == std::vector{7});
  CHECK(flagged.text == "b.txt");
  CHECK(flagged.batch_size == 16);

  OwnFlags again;
  write_file(folder / "saved.yaml", command.printout.value());
  CHECK(again.parse({"--config", folder / "saved.yaml", "--print_config"}).printout == command.printout);
  CHECK(again.widths == own.widths);

  write_file(file, R"({"batch_size": "many"})");
  CHECK_MISCONFIGURED(own.parse({"--config", file}), Has("run.json") && Has("batch-size=many"));
  write_file(file, R"({"lr": [1, 2]})");
  CHECK_MISCONFIGURED(own.parse({"--config", file}), Has("run.json") && Has("lr=[1, 2]"));
  write_file(file, R"({"trainer": {"lr": 1}})");
  CHECK_MISCONFIGURED(own.parse({"--config", file}), Has("trainer.lr") && Has("out of the trainer block"));
}

TEST_CASE("An empty list or text is a value of its own, and a null that changes nothing gets a warning") {
  const CapturedMessages messages;
  const TempDir folder;
  const std::string file = folder / "run.json";
  write_file(file, R"({"widths": [], "text": "", "tags": [], "lr": null, "batch_size": null})");
  OwnFlags own;
  own.text = "default";
  own.options.add_options()("tags", "Without a default", cxxopts::value<std::vector<std::string>>());
  const auto command = own.parse({"--config", file, "--print_config"});
  CHECK(own.widths.empty());
  CHECK(own.text.empty());
  CHECK(own.result["tags"].as<std::vector<std::string>>().empty());
  CHECK(command.known.options.program_options["widths"] == State::list());
  REQUIRE(messages.warnings.size() == 1);
  CHECK_THAT(messages.text, Has("run.json: lr is null, which leaves its default, 0.1."));
  write_file(folder / "saved.yaml", command.printout.value());
  CHECK(own.parse({"--config", folder / "saved.yaml", "--print_config"}).printout == command.printout);

  for (const char* flag : {"--widths=[]", "--widths="}) {
    OwnFlags flagged;
    flagged.parse({flag});
    CHECK(flagged.widths.empty());
  }
  CHECK_MISCONFIGURED(own.parse({"--widths=[]", "-w3"}), Has("not both"));
  own.options.add_options()("x", "On unless it is turned off", cxxopts::value<bool>()->default_value("true"));
  write_file(file, R"({"x": false})");
  CHECK_MISCONFIGURED(own.parse({"--config", file}), Has("x=false") && Has("one-letter"));
}

TEST_CASE("Numbers are read and printed alike in any locale, which stays the host's") {
  const GroupedDigits locale;
  OwnFlags own;
  const auto command =
      own.parse({"--lr", "0.001", "--max_steps", "12000", "--gradient_clip_val", "1.500", "--print_config"});
  CHECK(own.lr == 0.001);
  CHECK(command.known.options.gradient_clip_val == 1.5);
  CHECK_THAT(command.printout.value(), Has("12000") && Has("0.001"));
  own.parse({});
  CHECK(own.lr == 0.1);
  CHECK(std::use_facet<std::numpunct<char>>(std::locale()).decimal_point() == ',');
}

TEST_CASE("parse_known_args leaves the rest for another parser") {
  const std::vector<const char*> argv = {"train", "--lr", "0.1", "--max_epochs", "2",
                                         "-xy",   "in",   "--",  "--gpus"};
  const KnownArgs known = parse_known_args(static_cast<int>(argv.size()), argv.data());
  CHECK(known.options.max_epochs == 2);
  CHECK(known.remaining == std::vector<std::string>{"train", "--lr", "0.1", "-xy", "in", "--", "--gpus"});
}

TEST_CASE("The help lists every option under its group, with the program's defaults") {
  const std::string help = command_from({"-h"}, {.max_epochs = 17}).printout.value();
  for (const internal::OptionSpec& option : internal::option_table()) {
    CHECK(help.find("--" + option.name + " " + option.value_name, help.find(option.group + " options:")) !=
          std::string::npos);
  }
  CHECK_THAT(help, Has("(default: 17)") && Has("--config FILE"));
}

TEST_CASE("A program ends with a message and the right code") {
  const auto run = [](std::vector<std::string> arguments, int code) {
    const ProcessResult result = run_program("print_options", {.arguments = std::move(arguments)});
    CHECK(result.exit_code == code);
    return result.output;
  };
  CHECK_THAT(run({"--lr", "2"}, 0), Has("lr=2 max_epochs=5"));
  CHECK_THAT(run({"--help"}, 0),
             Has("Prints its options.") && Has("--lr") && Has("--gpus") && !Has("lr=0.1"));
  CHECK_THAT(run({"--gpu", "1"}, 2), Has("Error: The flag --gpu is unknown. Did you mean --gpus?"));
  CHECK_THAT(run({"--strategy", "horovod"}, 1), Has("Error: strategy=horovod"));
  CHECK_THAT(run({"--fault", "torch"}, 1), Has("Error: mat1 and mat2") && !Has("frame #"));
  CHECK_THAT(run({"--fault", "int"}, 1), Has("Error: the program threw"));
}

}  // namespace levin::testing
