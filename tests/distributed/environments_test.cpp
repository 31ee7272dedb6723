#include <levin/plugins/environments/detection.h>
#include <levin/plugins/environments/internal/stock_environments.h>
#include <levin/plugins/environments/slurm_environment.h>
#include <levin/plugins/training_type/ddp.h>
#include <levin/plugins/training_type/internal/launch/rendezvous.h>

#include "support/checks.h"
#include "support/environment.h"
#include "support/messages.h"
#include "support/process.h"
#include "support/temp_dir.h"

#include <c10/util/ScopeExit.h>

#include <fcntl.h>
#include <unistd.h>

namespace levin::testing {
namespace {

EnvironmentVariables merged(EnvironmentVariables base, EnvironmentVariables changes) {
  changes.merge(base);
  return changes;
}

EnvironmentVariables under_srun(EnvironmentVariables changes = {}) {
  return merged({{"SLURM_JOB_ID", "1234567"},
                 {"SLURM_JOB_NAME", "train"},
                 {"SLURM_STEP_ID", "0"},
                 {"SLURM_NTASKS", "7"},
                 {"SLURM_NNODES", "4"},
                 {"SLURM_NODELIST", "gpu[07-10]"},
                 {"SLURM_TASKS_PER_NODE", "2(x3),1"},
                 {"SLURM_PROCID", "5"},
                 {"SLURM_LOCALID", "1"},
                 {"SLURM_NODEID", "2"}},
                std::move(changes));
}

EnvironmentVariables under_torchrun() {
  return {{"TORCHELASTIC_RUN_ID", "none"},
          {"TORCHELASTIC_USE_AGENT_STORE", "True"},
          {"MASTER_ADDR", "head"},
          {"MASTER_PORT", "400"},
          {"WORLD_SIZE", "8"},
          {"RANK", "6"},
          {"LOCAL_RANK", "2"},
          {"LOCAL_WORLD_SIZE", "4"},
          {"GROUP_RANK", "1"}};
}

std::string launcher_in(const EnvironmentVariables& variables) {
  return detect_cluster_environment(variables)->name();
}

TEST_CASE("the innermost launcher is detected") {
  const EnvironmentVariables mpirun{{"OMPI_COMM_WORLD_SIZE", "2"}};
  CHECK(launcher_in({}) == "local");
  CHECK(launcher_in({{"WORLD_SIZE", "4"}, {"NODE_RANK", "1"}}) == "local");
  CHECK(launcher_in({{"WORLD_SIZE", ""}, {"RANK", ""}}) == "local");
  CHECK(launcher_in({{"WORLD_SIZE", "4"}, {"RANK", "1"}}) == "plain");
  CHECK(launcher_in(under_srun({{"PMI_SIZE", "7"}})) == "slurm");
  CHECK(launcher_in(under_srun(mpirun)) == "mpi");
  CHECK(launcher_in(under_srun(under_torchrun())) == "torchelastic");
  CHECK_MISCONFIGURED(internal::make_cluster_environment("lsf", {}), Has("'lsf'") && Has("slurm"));
}

TEST_CASE("an allocation's shell and its batch script are not srun") {
  CHECK(launcher_in({{"SLURM_JOB_ID", "9"}, {"SLURM_NTASKS", "2"}}) == "local");
  CHECK(launcher_in({{"SLURM_JOB_ID", "9"}, {"SLURM_NTASKS", "2"}, {"SLURM_PROCID", "0"}}) == "local");
  CHECK(launcher_in(under_srun({{"SLURM_STEP_ID", "4294967290"}})) == "local");
  CHECK(launcher_in(under_srun({{"SLURM_NTASKS", "1"}, {"SLURM_PTY_PORT", "4000"}})) == "local");
}

TEST_CASE("a program typed into the shell of srun --pty is no rank, however many tasks there are") {
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
  const auto closer = c10::make_scope_exit([&] { close(terminal); });
  REQUIRE(unlockpt(terminal) == 0);
  const Process shell("/bin/sh", {.arguments = {"-c", R"(exec /bin/sh <"$0")", ptsname(terminal)}});
  const Process script("/bin/sh",
                       {.arguments = {"-c", R"(exec <"$0"; echo ready; exec sleep 60)", ptsname(terminal)}});
  REQUIRE(write(terminal, "echo ready\n", 11) == 11);
  shell.wait_for_output("ready");
  script.wait_for_output("ready");
  const auto launcher_for_task = [](pid_t task) {
    return launcher_in(under_srun({{"SLURM_PTY_PORT", "4000"}, {"SLURM_TASK_PID", std::to_string(task)}}));
  };
  CHECK(launcher_for_task(shell.pid()) == "local");
  CHECK(launcher_for_task(script.pid()) == "slurm");
  CHECK(launcher_for_task(getpid()) == "slurm");
}

TEST_CASE("torchrun's and plain variables give the rank and the meeting place") {
  const auto torchrun = detect_cluster_environment(under_torchrun());
  CHECK((torchrun->global_rank() == 6 && torchrun->local_rank() == 2 && torchrun->node_rank() == 1 &&
         torchrun->world_size() == 8));
  CHECK((torchrun->main_address() == "head" && torchrun->main_port() == 400 && torchrun->provides_store()));
  CHECK_NOTHROW(torchrun->validate_settings(4, 2));
  CHECK_NOTHROW(torchrun->validate_settings(1, 1));
  CHECK_MISCONFIGURED(torchrun->validate_settings(4, 1), Has("started 8") && Has("ask for 4"));

  const EnvironmentVariables by_node{{"WORLD_SIZE", "8"}, {"NODE_RANK", "1"}, {"LOCAL_RANK", " 2\r"}};
  CHECK(detect_cluster_environment(merged(by_node, {{"LOCAL_WORLD_SIZE", "4"}}))->global_rank() == 6);
  CHECK_MISCONFIGURED(detect_cluster_environment(by_node)->global_rank(), Has("RANK is not set"));
  CHECK_MISCONFIGURED(detect_cluster_environment(by_node)->main_address(), Has("MASTER_ADDR"));
}

TEST_CASE("a malformed variable is named with its value") {
  const std::string value = GENERATE("two", "-1", "1.5", "99999999999");
  CHECK_MISCONFIGURED(detect_cluster_environment(merged(under_torchrun(), {{"RANK", value}}))->global_rank(),
                      Has("RANK='" + value + "'"));
  CHECK_MISCONFIGURED(internal::make_cluster_environment("local", {{"MASTER_PORT", "70000"}})->main_port(),
                      Has("MASTER_PORT=70000"));
}

TEST_CASE("several nodes without a launcher need their variables") {
  CHECK_MISCONFIGURED(detect_cluster_environment({})->validate_settings(2, 2),
                      Has("MASTER_ADDR") && Has("NODE_RANK"));
  CHECK_MISCONFIGURED(
      detect_cluster_environment({{"MASTER_ADDR", "a"}, {"NODE_RANK", "2"}})->validate_settings(2, 2),
      Has("NODE_RANK=2"));
}

TEST_CASE("a main address on loopback need not mean that all ranks share the host") {
  const auto is_one_host = [](EnvironmentVariables variables, int num_nodes = 1) {
    const auto launcher = detect_cluster_environment(
        merged({{"WORLD_SIZE", "2"}, {"RANK", "0"}, {"MASTER_PORT", "400"}}, std::move(variables)));
    return internal::find_rank({*launcher, {torch::kCPU}, 1, num_nodes, std::chrono::seconds(1)}).one_host;
  };
  CHECK_FALSE(is_one_host({{"MASTER_ADDR", "localhost"}}));
  CHECK(is_one_host({{"MASTER_ADDR", "localhost"}, {"LOCAL_WORLD_SIZE", "2"}}));
  CHECK(is_one_host({{"MASTER_ADDR", "127.0.0.1"}}));
  CHECK_FALSE(is_one_host({{"MASTER_ADDR", "127.0.0.1"}}, 2));
  CHECK_FALSE(is_one_host({{"MASTER_ADDR", "127.0.0.1"}, {"NODE_RANK", "0"}}));
}

TEST_CASE("mpirun needs an address only for several nodes") {
  const EnvironmentVariables mpich{
      {"PMI_SIZE", "4"}, {"PMI_RANK", "3"}, {"MPI_LOCALRANKID", "1"}, {"MPI_LOCALNRANKS", "2"}};
  const auto spread = detect_cluster_environment(mpich);
  CHECK((spread->global_rank() == 3 && spread->local_rank() == 1 && spread->main_port() == 29500));
  CHECK_MISCONFIGURED(spread->main_address(), Has("-x MASTER_ADDR"));
  const auto together = detect_cluster_environment(merged(mpich, {{"MPI_LOCALNRANKS", "4"}}));
  CHECK((together->main_address() == "127.0.0.1" && together->main_port() == 0));
}

TEST_CASE("srun's variables give the rank, the first node and a port for each step") {
  const SLURMEnvironment slurm({}, under_srun());
  CHECK((slurm.global_rank() == 5 && slurm.world_size() == 7 && slurm.local_rank() == 1 &&
         slurm.node_rank() == 2));
  CHECK(slurm.local_world_size() == 2);
  CHECK(SLURMEnvironment({}, under_srun({{"SLURM_NODEID", "3"}})).local_world_size() == 1);
  CHECK(slurm.main_address() == "gpu07");
  CHECK(slurm.main_port() != SLURMEnvironment({}, under_srun({{"SLURM_STEP_ID", "1"}})).main_port());
  CHECK(slurm.main_port() != SLURMEnvironment({}, under_srun({{"SLURM_JOB_ID", "1234568"}})).main_port());
  CHECK(SLURMEnvironment({}, under_srun({{"MASTER_PORT", "400"}})).main_port() == 400);
}

TEST_CASE("compressed node lists resolve to their first host") {
  const auto first = SLURMEnvironment::resolve_root_node_address;
  CHECK(first("abc") == "abc");
  for (const char* broken : {"node3]", "node[[3]]", "node[ 3]"})
    CHECK_MISCONFIGURED(first(broken), Has(broken));
  CHECK(first("a-1,b-2") == "a-1");
  CHECK(first("node[003-005,009],login") == "node003");
  CHECK(first("gpu-a[7,9-12]") == "gpu-a7");
  CHECK(first("rack[1-2]-n[04-08].cluster") == "rack1-n04.cluster");
  CHECK_MISCONFIGURED(first("node[1-"), Has("node[1-"));
  CHECK_MISCONFIGURED(first(""), Has("MASTER_ADDR"));
}

TEST_CASE("requeueing runs scontrol, with nothing but the job's number") {
  const TempDir folder;
  write_file(folder / "scontrol", "#!/bin/sh\nprintf '%s;' \"$@\" >>\"$0.calls\"\n[ \"$2\" != 13 ]\n");
  std::filesystem::permissions(folder / "scontrol", std::filesystem::perms::owner_all);
  const ScopedVariable path("PATH", folder.path().c_str());
  const CapturedMessages messages;
  SLURMEnvironment({}, under_srun()).requeue();
  SLURMEnvironment({}, under_srun({{"SLURM_ARRAY_JOB_ID", "40"}, {"SLURM_ARRAY_TASK_ID", "2"}})).requeue();
  SLURMEnvironment({.auto_requeue = false}, under_srun()).requeue();
  CHECK(messages.warnings.empty());
  SLURMEnvironment({}, under_srun({{"SLURM_JOB_ID", "13"}})).requeue();
  CHECK(messages.warnings.size() == 1);
  CHECK_MISCONFIGURED(SLURMEnvironment({}, under_srun({{"SLURM_JOB_ID", "1 2"}})).requeue(),
                      Has("SLURM_JOB_ID"));
  CHECK(read_file(folder / "scontrol.calls") == "requeue;1234567;requeue;40_2;requeue;13;");

  std::filesystem::remove(folder / "scontrol.calls");
  detect_cluster_environment(under_srun(under_torchrun()))->requeue();
  detect_cluster_environment({{"SLURM_JOB_ID", "2"}, {"OMPI_COMM_WORLD_SIZE", "2"}})->requeue();
  detect_cluster_environment({{"SLURM_JOB_ID", "3"}, {"WORLD_SIZE", "2"}, {"RANK", "0"}})->requeue();
  detect_cluster_environment({{"SLURM_JOB_ID", "4"}})->requeue();
  internal::make_cluster_environment("local", {{"SLURM_JOB_ID", "5"}})->requeue();
  detect_cluster_environment(under_torchrun())->requeue();
  CHECK(read_file(folder / "scontrol.calls") == "requeue;1234567;requeue;2;requeue;3;requeue;4;requeue;5;");
}

TEST_CASE("DDPPlugin refuses options that mean nothing") {
  CHECK_MISCONFIGURED(DDPPlugin({.bucket_cap_mb = 0}), Has("bucket_cap_mb=0"));
  CHECK_MISCONFIGURED(DDPPlugin({.gradient_compression = torch::kInt8}), Has("gradient_compression"));
  CHECK_MISCONFIGURED(DDPPlugin({.process_group_backend = "mpi"}), Has("'mpi'") && Has("gloo, nccl"));
  CHECK_MISCONFIGURED(DDPPlugin({.timeout = std::chrono::seconds(0)}), Has("timeout"));
  CHECK_MISCONFIGURED(DDPPlugin({.process_group_backend = "nccl"}).connect({}), Has("needs CUDA"));
}

}  // namespace
}  // namespace levin::testing
