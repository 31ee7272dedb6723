// Reads files that are made to cost as much as Levin's limits allow before they pass one. Each is read
// in a process that may grow by 1 GB. Prints the time and memory that each refusal took.
#include <levin/parsing/internal/config_file.h>
#include <levin/parsing/internal/config_syntax.h>
#include <levin/plugins/io/state_file.h>

#include "support/crafted_files.h"
#include "support/temp_dir.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <fstream>

namespace levin::testing {
namespace {

using namespace std::string_literals;

enum class BombFormat { pickle, bytes, config };

struct Bomb {
  const char* name;
  BombFormat format;
  /// A part of the message that refuses it.
  const char* cause;
  std::function<std::string()> contents;
};

std::string numbered(size_t count, const std::function<std::string(int64_t)>& piece) {
  std::string text;
  for (size_t i = 0; i < count; ++i) text += piece(static_cast<int64_t>(i));
  return text;
}

std::vector<Bomb> pickle_bombs() {
  constexpr auto pickle = BombFormat::pickle;
  constexpr int64_t huge = int64_t{1} << 40;
  // Each level is a pair of the one below, twice.
  const auto doubled = [](const std::string& value) { return value + repeated_text("2\x86", 60); };
  const auto dict_of = [](size_t count, const std::string& after_key) {
    return "}(" + numbered(count, [&](int64_t i) { return pickled_integer(i) + after_key; }) + "u";
  };
  return {
      {"a tensor of 4 TiB", pickle, "claims", [] { return pickled_tensor(huge, 0, huge, 1); }},
      {"a view of 4 TiB", pickle, "bytes of tensors", [] { return pickled_tensor(4, 0, huge, 0); }},
      {"nested tuples", pickle, "levels", [] { return "N" + std::string(4'900'000, '\x85'); }},
      {"nested objects", pickle, "levels", [] { return "NN" + repeated_text("2R", 2'400'000); }},
      {"doubled lists", pickle, "values", [=] { return doubled("N"); }},
      {"doubled text", pickle, "text", [=] { return doubled("X\0\0\x10\0"s + std::string(1 << 20, 'a')); }},
      {"doubled tensors", pickle, "tensors", [=] { return doubled(pickled_tensor(4, 0, 1, 1)); }},
      {"doubled dicts", pickle, "values", [=] { return doubled(dict_of(3000, "N")); }},
      {"doubled keys", pickle, "values", [] { return "}N" + repeated_text("2\x86", 19) + "Ns"; }},
      {"a wide dict", pickle, "values", [=] { return dict_of(2'400'000, "]") + "2\x86"; }},
      {"doubled lists after padding", pickle, "values",
       [=] { return repeated_text("]0", 2'400'000) + doubled("N"); }},
      {"endless notes", pickle, "instructions", [] { return "N" + repeated_text("q\1", 6'000'000); }},
      {"endless lists", pickle, "instructions", [] { return std::string(6'000'000, ']'); }},
      {"endless names", pickle, "instructions", [] { return repeated_text("c\n\n", 6'000'000); }},
      {"endless marks", pickle, "instructions", [] { return std::string(6'000'000, '('); }},
      {"a pickle of 129 MiB", pickle, "limit", [] { return std::string(129 << 20, 'N'); }}};
}

std::vector<Bomb> safetensors_bombs() {
  const auto entry = [](int64_t name, const char* size, const char* end) {
    return c10::str("\"", name, R"(":{"dtype":"U8","shape":[)", size, R"(],"data_offsets":[0,)", end, "]},");
  };
  const auto file_of = [](const std::string& entries) {
    return safetensors_of("{" + entries + "\"z\":0}", 8);
  };
  constexpr auto bytes = BombFormat::bytes;
  return {{"a safetensors tensor of 1 TB", bytes, "claims",
           [=] {
             std::string header = "{" + entry(0, "1000000000000", "1000000000000");
             header.back() = '}';
             return safetensors_of(header, 8);
           }},
          {"a safetensors header of 1 TiB", bytes, "header", [] { return "\0\0\0\0\0\1\0\0{}"s; }},
          {"a nested safetensors header", bytes, "nesting",
           [=] { return file_of("\"a\":" + std::string(16'000'000, '[')); }},
          {"a long safetensors header", bytes, "unknown type",
           [=] { return file_of(numbered(74'000, [&](int64_t i) { return entry(i, "0", "0"); })); }}};
}

std::vector<Bomb> config_bombs() {
  constexpr auto config = BombFormat::config;
  std::vector<Bomb> bombs = {
      {"nested JSON", config, "nested", [] { return "{\"a\":" + std::string(250'000, '['); }},
      {"a config of 100 MB", config, "larger", [] { return std::string(100'000'000, ' '); }}};
  if (!internal::reads_yaml()) return bombs;
  bombs.push_back({"nested YAML", config, "nested", [] { return "a: " + std::string(250'000, '['); }});
  bombs.push_back({"YAML aliases", config, "aliases", [] {
                     return "k0: &k0 [x]\n" + numbered(30, [](int64_t i) {
                              const std::string aliases = repeated_text(c10::str("*k", i, ", "), 9);
                              return c10::str("k", i + 1, ": &k", i + 1, " [", aliases, "]\n");
                            });
                   }});
  bombs.push_back({"YAML merges", config, "aliases", [] {
                     return "k0: &k0 {a: 1}\n" + numbered(30, [](int64_t i) {
                              const std::string aliases = repeated_text(c10::str("*k", i, ", "), 9);
                              return c10::str("k", i + 1, ": &k", i + 1, " {<<: [", aliases, "]}\n");
                            });
                   }});
  return bombs;
}

int64_t peak_kib() {
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

bool is_refused_under_cap(const Bomb& bomb, const std::filesystem::path& path) {
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlim_t cap = pages * static_cast<rlim_t>(getpagesize()) + 1'000'000'000;
  const rlimit limit = {cap, cap};
  if (setrlimit(RLIMIT_AS, &limit) != 0) return false;

  const int64_t idle_kib = peak_kib();
  const auto start = std::chrono::steady_clock::now();
  std::string message = "it was read";
  try {
    bomb.format == BombFormat::config ? internal::read_config(path) : load_state(path);
  } catch (const std::exception& error) {
    message = error.what();
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  const bool refused = message.find(bomb.cause) != std::string::npos;
  std::printf("%-30s %5.2f s %4ld MiB  %s\n", bomb.name, time.count(), (peak_kib() - idle_kib) / 1024,
              refused ? "refused" : message.c_str());
  return refused;
}

bool succeeds_in_child(const std::function<bool()>& work) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    const bool succeeded = work();
    std::fflush(stdout);
    std::_Exit(succeeded ? 0 : 1);
  }
  int status = 1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

int refuse_bombs() {
  const TempDir folder;
  const std::filesystem::path path = folder / "bomb";
  int failures = 0;
  for (const auto& bombs : {pickle_bombs(), safetensors_bombs(), config_bombs()}) {
    for (const Bomb& bomb : bombs) {
      // In a process of its own, lest the reader find memory that making the file has left.
      const bool written = succeeds_in_child([&] {
        bomb.format == BombFormat::pickle ? write_archive_of(path, bomb.contents())
                                          : write_file(path, bomb.contents());
        return true;
      });
      if (!written || !succeeds_in_child([&] { return is_refused_under_cap(bomb, path); })) ++failures;
    }
  }
  return failures;
}

}  // namespace
}  // namespace levin::testing

int main() { return levin::testing::refuse_bombs(); }
