#include "job.h"

#include <csignal>
#include <regex>

namespace levin::testing {
namespace {

std::vector<std::string> all_matches(const std::string& text, const char* pattern) {
  const std::regex expression(pattern);
  return {std::sregex_token_iterator(text.begin(), text.end(), expression, 1), {}};
}

std::vector<std::string> open_files_of(pid_t process) {
  std::vector<std::string> targets;
  std::error_code closed;
  for (const auto& entry : std::filesystem::directory_iterator(c10::str("/proc/", process, "/fd"))) {
    targets.push_back(std::filesystem::read_symlink(entry, closed));
  }
  return targets;
}

/// The addresses on which a process listens, as the kernel prints them.
std::vector<std::string> listening_addresses(pid_t process) {
  const std::vector<std::string> files = open_files_of(process);
  std::vector<std::string> addresses;
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream rows(table);
    for (std::string row; std::getline(rows, row);) {
      std::istringstream words(row);
      const std::vector<std::string> fields(std::istream_iterator<std::string>(words), {});
      if (fields[3] == "0A" && std::ranges::count(files, "socket:[" + fields[9] + "]") > 0) {
        addresses.push_back(fields[1].substr(0, fields[1].find(':')));
      }
    }
  }
  return addresses;
}

TEST_CASE("a program starts its own ranks, of which one prints and writes, and waits for them") {
  const TempDir folder;
  const ProcessResult result =
      run_program("ddp_job", job("linger --num_processes 3 --strategy ddp_spawn", {}, folder.path()));
  check_success(result, Has("rank 2 of 3 (local 2, node 0, cpu) finished at step 8") &&
                            Has("rank 1 has lingered") && !Has("Warning"));
  CHECK(all_matches(result.output, "(Strategy: ddp)").size() == 1);
  CHECK(std::distance(std::filesystem::directory_iterator(folder / "levin_logs"), {}) == 1);
  CHECK(std::filesystem::exists(folder / "levin_logs/version_0/checkpoints/last.ckpt"));
}

TEST_CASE("two jobs run at once, and the ranks of each draw alike with no seed or one from the clock") {
  const std::string fate = GENERATE("no-seed", "clock-seed");
  Process first("ddp_job", job(fate + " --num_processes 2"));
  Process second("ddp_job", job(fate + " --num_processes 2", {{"BACKEND", "gloo"}}));
  const ProcessResult one = first.wait();
  const ProcessResult other = second.wait();
  check_success(one, Has("rank 1 of 2") && !Has("Warning"));
  check_success(other, Has("rank 1 of 2") && !Has("Warning"));
  CHECK(all_matches(one.output, "drew (\\S+)") != all_matches(other.output, "drew (\\S+)"));
}

TEST_CASE("ranks begin in the folder where their parent began") {
  check_success(run_program("ddp_job", job("elsewhere --num_processes 2")), Has("rank 1 of 2"));
}

TEST_CASE("a run on one host listens on loopback only, and one signal stops all ranks at one step") {
  const auto [backend, signal] = GENERATE(std::pair("default", SIGINT), std::pair("gloo", SIGTERM));
  Process process("ddp_job", job("none --num_processes 3 --max_steps 100000000", {{"BACKEND", backend}}));
  process.wait_for_output("rank 2 is training");
  std::set<std::string> addresses;
  for (const pid_t rank : process.processes()) {
    for (const std::string& address : listening_addresses(rank)) addresses.insert(address);
    const bool maps_segment =
        read_file(c10::str("/proc/", rank, "/maps")).find("/memfd:levin-") != std::string::npos;
    CHECK(maps_segment == (signal == SIGINT));
  }
  CHECK(addresses == (signal == SIGINT ? std::set<std::string>{} : std::set<std::string>{"0100007F"}));

  // A terminal signals every rank, and a scheduler perhaps only the first.
  signal == SIGINT ? process.signal_all(signal) : process.signal(signal);
  const ProcessResult result = process.wait();
  check_success(result, Has("Stopped by"));
  const std::vector<std::string> steps = all_matches(result.output, "was stopped at step (\\d+)");
  REQUIRE(steps.size() == 3);
  CHECK(std::ranges::count(steps, steps.front()) == 3);
}

TEST_CASE("plain variables make a group, which splits data alike without a seed, and warns of other draws") {
  const TempDir folder;
  const std::string port = free_port();
  Process second("ddp_job", job("launched-no-seed", plain_rank(1, 2, port), folder.path()));
  check_success(run_program("ddp_job", job("launched-no-seed", plain_rank(0, 2, port), folder.path())),
                Has("rank 0 of 2 (local 0, node 0") && Has("different seeds"));
  check_success(second.wait(), Has("rank 1 of 2 (local 1, node 0") && !Has("Strategy"));
}

TEST_CASE("with NODE_RANK, each node starts its own ranks") {
  const TempDir folder;
  const std::string port = free_port();
  const auto node = [&](const char* rank) {
    return job("none --num_nodes 2 --num_processes 2",
               {{"MASTER_ADDR", "localhost"}, {"MASTER_PORT", port}, {"NODE_RANK", rank}}, folder.path());
  };
  Process second("ddp_job", node("1"));
  check_success(run_program("ddp_job", node("0")), Has("rank 1 of 4 (local 1, node 0"));
  check_success(second.wait(), Has("rank 2 of 4 (local 0, node 1") && Has("rank 3 of 4 (local 1, node 1"));
}

TEST_CASE("srun's tasks must match the devices, unless detection is off") {
  const JobVariables one_task{
      {"SLURM_JOB_ID", "77"}, {"SLURM_STEP_ID", "0"}, {"SLURM_NTASKS", "1"}, {"SLURM_PROCID", "0"}};
  check_failure(run_program("ddp_job", job("none --num_processes 2", one_task)),
                Has("srun started 1 task, but the options ask for 2"));
  check_success(run_program("ddp_job", job("none --num_processes 2 --detect_cluster=false", one_task)),
                Has("rank 1 of 2"));
}

TEST_CASE("GPUs are chosen once for a node, and handed to its ranks") {
  check_success(
      run_program("ddp_job", job("none --accelerator sim --devices 2 --auto_select_gpus")),
      Has("Auto select gpus: [1, 2]") && Has("(local 0, node 0, sim:1)") && Has("(local 1, node 0, sim:2)"));
}

TEST_CASE("gathering predictions takes the memory of the result and of a rank's own part") {
  const ProcessResult result =
      run_program("ddp_job", job("predict --num_processes 2", {{"MEBIBYTES", "100"}}));
  check_success(result, Has("100 predictions"));
  CHECK(std::stoi(all_matches(result.output, "took (\\d+) MiB").at(0)) < 220);
}

TEST_CASE("DeviceEnv joins the group that the variables describe, on the device of its local rank") {
  const std::string port = free_port();
  JobVariables first = plain_rank(0, 2, port);
  first["LOCAL_RANK"] = "2";
  // Its options beat these two.
  JobVariables second = plain_rank(1, 5, port);
  second["LOCAL_RANK"] = "0";
  second["OWN_LOCAL_RANK"] = "3";
  Process other("ddp_job", job("own-loop --accelerator sim", second));
  check_success(run_program("ddp_job", job("own-loop --accelerator sim", first)),
                Has("rank 0 of 2 is on sim:2."));
  check_success(other.wait(), Has("rank 1 of 2 is on sim:3."));
}

TEST_CASE("DeviceEnv starts its own ranks") {
  check_success(run_program("ddp_job", job("own-loop --num_processes 2")),
                Has("rank 0 of 2") && Has("rank 1 of 2"));
}

}  // namespace
}  // namespace levin::testing
