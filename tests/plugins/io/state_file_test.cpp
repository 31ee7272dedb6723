#include <levin/plugins/io/internal/state_bytes.h>
#include <levin/plugins/io/internal/zip/crc32.h>
#include <levin/plugins/io/state_file.h>

#include "support/checks.h"
#include "support/python_fixtures.h"
#include "support/repeatable.h"
#include "support/temp_dir.h"

#include <random>

namespace levin::testing {
namespace {

State random_saved_state(std::mt19937_64& random, int depth) {
  const auto below = [&](uint64_t bound) { return static_cast<int64_t>(random() % bound); };
  const auto bytes = [&] {
    std::string text(below(6), '\0');
    for (char& letter : text) letter = static_cast<char>(random());
    return text;
  };
  const int64_t kind = below(depth == 0 ? 6 : 10);
  if (kind == 0) return {};
  if (kind == 1) return below(2) == 1;
  if (kind == 2) return static_cast<int64_t>(random()) >> below(64);
  if (kind == 3)
    return std::ldexp(static_cast<double>(below(1000) - 500), static_cast<int>(below(200) - 100));
  if (kind == 4) return bytes();
  if (kind == 5) {
    const std::array types = {torch::kFloat, torch::kBFloat16, torch::kLong, torch::kBool,
                              torch::kComplexDouble};
    const auto tensor = (torch::randn({below(4), below(4) + 1, 3}) * 9).to(types[below(types.size())]);
    const std::array views = {tensor, tensor.transpose(0, 2), tensor.select(2, 1), tensor.conj(),
                              tensor.sum()};
    return views[below(views.size())];
  }
  if (kind == 6) return State::opaque("some.Class", random_saved_state(random, depth - 1));
  State items = kind == 7 ? State::list() : kind == 8 ? State::tuple() : State::dict();
  for (int64_t count = below(6); count > 0; --count) {
    State item = random_saved_state(random, depth - 1);
    if (items.is_dict()) {
      items.set(below(2) == 0 ? State(bytes()) : State(below(1000) - 500), std::move(item));
    } else {
      items.push_back(std::move(item));
    }
  }
  return items;
}

TEST_CASE("Any State comes back from a file and from a message") {
  const TempDir folder;
  auto random = levin::testing::repeatable<std::mt19937_64>(1);
  torch::manual_seed(1);
  for (int round = 0; round < 20; ++round) {
    State state;
    for (int i = 0; i < 30; ++i) state.push_back(random_saved_state(random, 4));
    save_state(state, folder / "state.pt");
    REQUIRE(load_state(folder / "state.pt") == state);
    REQUIRE(internal::state_from_bytes(internal::state_to_bytes(state)) == state);
  }
}

TEST_CASE("A dict of many entries comes back whole") {
  State vocabulary;
  for (int i = 0; i < 15'000; ++i) vocabulary.set(std::to_string(i), i);
  CHECK(internal::state_from_bytes(internal::state_to_bytes(vocabulary)) == vocabulary);
}

TEST_CASE("The checksum is zip's, at every length and split") {
  CHECK(internal::zip_crc32("123456789") == 0xCBF43926);
  auto random = levin::testing::repeatable<std::mt19937>(2);
  std::string bytes;
  uint32_t byte_by_byte = 0;
  while (bytes.size() < 1000) {
    bytes += static_cast<char>(random());
    byte_by_byte = internal::zip_crc32({&bytes.back(), 1}, byte_by_byte);
    const std::string_view all = bytes;
    const size_t split = random() % all.size();
    REQUIRE(internal::zip_crc32(all.substr(split), internal::zip_crc32(all.substr(0, split))) ==
            byte_by_byte);
  }
}

TEST_CASE("Tied tensors are stored once, and a view without the rest of its storage") {
  const TempDir folder;
  const auto large = torch::randn({600, 600});
  save_state(State::list({large, large.detach(), large[0]}), folder / "tied.pt");
  CHECK(std::filesystem::file_size(folder / "tied.pt") < large.nbytes() + 5000);
  const State loaded = load_state(folder / "tied.pt");
  CHECK(loaded[0].as_tensor().equal(large));
  CHECK(loaded[0].as_tensor().data_ptr() == loaded[1].as_tensor().data_ptr());
  CHECK(loaded[2].as_tensor().equal(large[0]));
}

TEST_CASE("A large file is read on several threads") {
  const TempDir folder;
  const int threads = torch::get_num_threads();
  State state;
  for (int i = 0; i < 5; ++i) state.set(std::to_string(i), torch::arange(i, 2'000'001, torch::kFloat));
  const auto path = folder / GENERATE("large.pt", "large.safetensors");
  save_state(state, path);
  torch::set_num_threads(3);
  const State loaded = load_state(path);
  torch::set_num_threads(threads);
  CHECK(loaded == state);
}

TEST_CASE("What Python saved is read, and its objects stay inert") {
  const std::string name =
      GENERATE("zoo.pt", "zoo_protocol4.pt", "zoo_legacy.pt", "zoo_no_checksums.pt", "zoo_deflated.pt");
  CAPTURE(name);
  const State zoo = load_state(python_fixture(name));
  CHECK(zoo["plain"] ==
        State::list({State(), true, -1, 300, int64_t{1} << 40, INT64_MIN, 0.1, "é€",
                     State::tuple({1, 2, 3, 4}), State::tuple(), State::dict({{7, "seven"}})}));
  const auto base = torch::arange(24.0).view({4, 6});
  CHECK(zoo["base"] == base);
  CHECK(zoo["transposed"] == base.t());
  CHECK(zoo["window"] == base.slice(0, 1, 3).slice(1, 0, 6, 2));
  CHECK(zoo["window"].as_tensor().is_alias_of(zoo["base"].as_tensor()));
  CHECK(zoo["expanded"] == torch::full({3, 2}, 7.0));
  CHECK(zoo["scalar"] == torch::tensor(3));
  CHECK(zoo["empty"] == torch::zeros({0, 3}));
  CHECK(torch::imag(zoo["conjugate"].as_tensor().resolve_conj()).item<double>() == -2);
  CHECK(zoo["parameter"] == torch::ones(2));
  CHECK(zoo["tagged"] == torch::ones(2));
  CHECK(zoo["odd_keys"] ==
        State::dict({{"(1, 2)", "tuple"}, {"0.1", "float"}, {"None", "none"}, {"raw", "bytes"}}));
  CHECK(zoo["set"] == State::list({5}));
  CHECK(zoo["bytes"] == std::string({'\x00', '\xff', '\x80', 'a'}));
  CHECK(zoo["counter"] == State::dict({{3, 2}, {5, 1}}));
  CHECK(zoo["default"] == State::dict({{"a", State::list({1})}}));
  CHECK(zoo["size"] == State::tuple({2, 3}));
  CHECK(zoo["numpy"] == State::list({0.5, 0.1, -4, true}));
  CHECK(zoo["array"] == torch::arange(6, torch::kDouble).view({2, 3}));
  CHECK(zoo["attributes"] == State::dict({{"a", 1}}));
  CHECK(zoo["code"] == State::opaque("builtins.print", State::tuple({"this must not run"})));
  CHECK(zoo["dtype"] == State::opaque("torch.float16", {}));
  for (const char* key : {"sparse", "huge_int", "path", "cycle"})
    CHECK(zoo[key].kind() == State::Kind::opaque);
  CHECK(load_hyperparameters(python_fixture(name)) ==
        State::dict({{"lr", 0.5}, {"layers", State::list({1, 2})}}));
}

TEST_CASE("Every element type is read and written in both formats") {
  const TempDir folder;
  const std::string name = GENERATE("dtypes.pt", "dtypes.safetensors");
  save_state(load_state(python_fixture(name)), folder / name);
  const State tensors = load_state(folder / name);
  CHECK(tensors.size() >= 16);
  for (const State& key : tensors.keys()) {
    CAPTURE(name, key);
    const torch::Tensor& tensor = tensors[key].as_tensor();
    CHECK(c10::getDtypeNames(tensor.scalar_type()).first == key.as_string());
    const auto expected = torch::arange(6.0).view({2, 3}).to(tensor.scalar_type());
    CHECK(tensor.view(torch::kByte).equal(expected.view(torch::kByte)));
  }
}

TEST_CASE("What a format cannot hold is refused, and no file is left") {
  const TempDir folder;
  CHECK_ERROR(save_state(State::dict({{"epoch", 3}}), folder / "a.safetensors"), CheckpointError,
              Has("a.safetensors") && Has("'epoch'") && Has(".pt"));
  State deep;
  for (int i = 0; i < 201; ++i) deep = State::list({deep});
  CHECK_ERROR(save_state(deep, folder / "deep.pt"), CheckpointError, Has("deep.pt") && Has("200 levels"));
  CHECK(std::filesystem::is_empty(folder.path()));
  save_state(deep[0], folder / "deep.pt");
  CHECK(load_state(folder / "deep.pt") == deep[0]);
  CHECK(load_hyperparameters(folder / "deep.pt") == State::dict());
}

}  // namespace
}  // namespace levin::testing
