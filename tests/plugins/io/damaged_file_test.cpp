#include <levin/plugins/io/internal/byte_cursor.h>
#include <levin/plugins/io/internal/pickle/pickle_reader.h>
#include <levin/plugins/io/internal/pickle/pickle_writer.h>
#include <levin/plugins/io/state_file.h>

#include "support/checks.h"
#include "support/crafted_files.h"
#include "support/python_fixtures.h"
#include "support/temp_dir.h"

#include <sys/stat.h>

#include <map>

namespace levin::testing {
namespace {

using namespace std::string_literals;

struct CraftedFiles {
  State load_pickle(const std::string& pickle, const std::map<std::string, std::string>& records = {}) const {
    write_archive_of(path, pickle, records);
    return load_state(path);
  }

  State load_safetensors(const std::string& header, size_t data_size) const {
    return load_bytes(safetensors_of(header, data_size));
  }

  State load_bytes(std::string_view bytes) const {
    std::filesystem::remove(path);  // Emptying a file in place makes some file systems sync it.
    write_file(path, bytes);
    return load_state(path);
  }

  TempDir folder;
  std::filesystem::path path = folder / "crafted.ckpt";
};

#define CHECK_REFUSED_FILE(expression, cause) \
  CHECK_ERROR(expression, CheckpointError, Has("crafted.ckpt") && Has(cause))

TEST_CASE_METHOD(CraftedFiles, "A file that is no checkpoint is refused by what it is") {
  CHECK_REFUSED_FILE(load_state(path), "No such file");
  CHECK_REFUSED_FILE(load_bytes(""), "empty");
  CHECK_REFUSED_FILE(load_bytes("version https://git-lfs.example/spec/v1\n"), "git lfs pull");
  CHECK_REFUSED_FILE(load_bytes("\n<!DOCTYPE html>"), "web page");
  CHECK_REFUSED_FILE(load_bytes("\x1f\x8b\x08"), "gzip");
  CHECK_REFUSED_FILE(load_bytes("\x80\4}."), "plain pickle");
  CHECK_REFUSED_FILE(load_bytes(read_file(python_fixture("line_script.pt"))), "TorchScript");
  CHECK_ERROR(load_state(folder.path()), CheckpointError, Has("folder"));
  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  CHECK_ERROR(load_state(folder / "pipe"), CheckpointError, Has("not a regular file"));
}

TEST_CASE_METHOD(CraftedFiles, "A newer or foreign version is refused") {
  CHECK_REFUSED_FILE(load_pickle("N", {{"version", "11\n"}}), "newer Levin");
  CHECK_REFUSED_FILE(load_pickle("N", {{"byteorder", "big"}}), "big-endian");
  CHECK_REFUSED_FILE(load_pickle("\x80\6N"), "protocol 6");
  save_state(State::dict({{"levin", State::dict({{"format_version", 2}})}}), path);
  CHECK_REFUSED_FILE(load_state(path), "format 2");
  CHECK_REFUSED_FILE(load_hyperparameters(path), "format 2");
}

TEST_CASE_METHOD(CraftedFiles, "A file that is cut anywhere is refused") {
  const std::string bytes =
      read_file(python_fixture(GENERATE("line.pt", "zoo_legacy.pt", "dtypes.safetensors")));
  for (size_t size = 1; size < bytes.size(); size += size + 40 < bytes.size() ? 13 : 1) {
    CAPTURE(size);
    CHECK_REFUSED_FILE(load_bytes(bytes.substr(0, size)), "cut short");
  }
}

TEST_CASE_METHOD(CraftedFiles, "No changed byte changes what is read") {
  const State state = State::dict({{"weight", torch::arange(8.0)}, {"epoch", 3}});
  save_state(state, path);
  const std::string bytes = read_file(path);
  size_t failed_checksums = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string changed = bytes;
    changed[i] = static_cast<char>(changed[i] ^ (1 << (i % 8)));
    try {
      const State loaded = load_bytes(changed);
      CHECK(loaded == state);
    } catch (const CheckpointError& error) {
      if (Has("checksum").match(error.what())) ++failed_checksums;
    }
  }
  CHECK(failed_checksums > 32 + internal::write_pickle(state).bytes.size());
}

TEST_CASE_METHOD(CraftedFiles, "A tensor cannot claim more than the file holds") {
  constexpr int64_t huge = int64_t{1} << 40;
  CHECK(load_pickle(pickled_tensor(4, 1, 2, 2)) == torch::zeros(2));
  CHECK_REFUSED_FILE(load_pickle(pickled_tensor(huge, 0, huge, 1)), "claims 4398046511104 bytes");
  CHECK_REFUSED_FILE(load_pickle(pickled_tensor(INT64_MAX, 0, 1, 1)), "larger than any memory");
  CHECK_REFUSED_FILE(load_pickle(pickled_tensor(4, 0, huge, 0)), "bytes of tensors");
  CHECK_REFUSED_FILE(load_pickle(pickled_tensor(4, 0, 5, 1)), "reaches outside");
  CHECK_REFUSED_FILE(load_pickle(pickled_tensor(4, 2, 2, 2)), "reaches outside");
  CHECK_REFUSED_FILE(load_pickle(pickled_tensor(4, 0, huge, huge)), "larger than any memory");
  CHECK_REFUSED_FILE(load_pickle(pickled_tensor(4, -1, 1, 1)), "malformed");
  CHECK_REFUSED_FILE(load_pickle(pickled_tensor(4, 3, 2, -1)), "malformed");
  CHECK_REFUSED_FILE(load_pickle(pickled_tensor(4, 0, -1, 1)), "negative");
  CHECK_REFUSED_FILE(load_pickle(pickled_tensor(4, 0, 1, 1) + pickled_tensor(9, 0, 9, 1) + "\x86"),
                     "two sizes");

  // The last entry of the directory ends with its two sizes and its offset.
  load_pickle("N");
  std::string bytes = read_file(path);
  std::string sizes;
  internal::append_numbers(sizes, huge, huge);
  bytes.replace(bytes.rfind("PK\6\6") - 24, sizes.size(), sizes);
  CHECK_REFUSED_FILE(load_bytes(bytes), "does not hold");
  bytes[bytes.rfind("PK\1\2") + 10] = 8;  // Deflated.
  bytes.replace(bytes.rfind("PK\6\6") - 16, 8, "\2\0\0\0\0\0\0\0"s);
  CHECK_REFUSED_FILE(load_bytes(bytes), "inflate");
}

TEST_CASE_METHOD(CraftedFiles, "Nesting and aliasing are bounded") {
  CHECK_REFUSED_FILE(load_pickle("N" + std::string(100'000, '\x85')), "200 levels");
  // Each level is a pair of the one below, twice.
  CHECK_REFUSED_FILE(load_pickle("N" + repeated_text("2\x86", 100)), "2000000 values");
  const std::string long_text = "X\0\0\x10\0"s + std::string(1 << 20, 'a');
  CHECK_REFUSED_FILE(load_pickle(long_text + repeated_text("2\x86", 12)), "bytes of text");
  CHECK_REFUSED_FILE(load_pickle(pickled_tensor(4, 0, 1, 1) + repeated_text("2\x86", 30)), "150000 tensors");
  CHECK_REFUSED_FILE(load_pickle(std::string(5'000'001, 'N')), "5000000 pickle instructions");
  CHECK_REFUSED_FILE(load_pickle("X\xff\xff\xff\x7f"), "cut short");
  CHECK_REFUSED_FILE(load_pickle("Nr\xff\xff\xff\x7f"), "malformed");
  CHECK(load_pickle("]2a") == State::list({State::opaque("cycle", {})}));
}

TEST_CASE_METHOD(CraftedFiles, "A safetensors header must describe the file exactly") {
  const auto entry = [](const char* name, const char* shape, const char* offsets, const char* type = "F32") {
    return c10::str('"', name, R"(":{"dtype":")", type, R"(","shape":[)", shape, R"(],"data_offsets":[)",
                    offsets, "]}");
  };
  const std::string first = "{" + entry("a", "2", "0,8");
  CHECK(load_safetensors(first + "}", 8) == State::dict({{"a", torch::zeros(2)}}));
  CHECK_REFUSED_FILE(load_safetensors(first + "}", 9), "no tensor");
  CHECK_REFUSED_FILE(load_safetensors(first, 8), "JSON");
  CHECK_REFUSED_FILE(load_safetensors(first + "," + entry("b", "2", "4,12") + "}", 12), "overlaps");
  CHECK_REFUSED_FILE(load_safetensors("{" + entry("a", "3", "0,8") + "}", 8), "do not span");
  CHECK_REFUSED_FILE(load_safetensors("{" + entry("a", "-2", "0,8") + "}", 8), "shape");
  CHECK_REFUSED_FILE(load_safetensors("{" + entry("a", "2", "0,8", "F31") + "}", 8), "'F31'");
  CHECK_REFUSED_FILE(load_safetensors("{" + entry("a", "1000000000000", "0,4000000000000") + "}", 8),
                     "claims");
  CHECK_REFUSED_FILE(load_safetensors("{\"a\":" + std::string(100'000, '['), 0), "nesting");
  CHECK_REFUSED_FILE(load_safetensors("{" + repeated_text(R"("a":0,)", 75'001), 0), "75000 names");
  CHECK_REFUSED_FILE(load_bytes("\0\0\0\0\0\1\0\0{}"s), "bytes of safetensors header");
}

TEST_CASE_METHOD(CraftedFiles,
                 "What a file spells out, as a vocabulary or an array, counts towards no limit on sharing") {
  // As Python writes it, with a note after each word.
  std::string pickle = "}(";
  for (int64_t i = 0; i < 1000; ++i) pickle += "U\4" + std::to_string(1000 + i) + "\x94" + pickled_integer(i);
  pickle += "u.";
  internal::ByteCursor input(pickle, "its pickle");
  CHECK(internal::read_pickle(input, {.instructions = 2010, .text_bytes = 10, .values = 10}).state["1999"] ==
        999);

  // The old format does not say how long its pickles are. This pushes and pops 17 MiB of text.
  std::string legacy = read_file(python_fixture("zoo_legacy.pt"));
  const size_t state_start = legacy.find(".\x80\2}", legacy.find("little_endian")) + 3;
  legacy.insert(state_start, "X\0\0\x10\1"s + std::string(17 << 20, 'a') + "0");
  CHECK(load_bytes(legacy)["scalar"] == torch::tensor(3));
}

}  // namespace
}  // namespace levin::testing
