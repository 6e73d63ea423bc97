// The command line: its grammar, and its one way to fail.
#include <tilecast/system.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <cstdio>
#include <iostream>

#include "base/threads.h"
#include "commands.h"
#include "ops/plugins.h"

namespace tilecast::cli {
namespace {

/// Adds a command with the options that all have.
CLI::App* add_command(CLI::App& app, const char* name, const char* description,
                      Arguments& arguments,
                      const std::function<Outcome(const Arguments&)>& command) {
  CLI::App* added = app.add_subcommand(name, description);
  const auto add_list = [&](const char* flag, std::vector<std::string>& list, const char* form,
                            const char* help) {
    added->add_option(flag, list, help)->type_name(form)->allow_extra_args(false);
  };
  added->add_option("MODEL", arguments.model, "The model file")->required();
  add_list("--input", arguments.inputs, "NAME=FILE.npy", "An input from a file");
  add_list("--shape", arguments.shapes, "NAME=1x3x224x224", "A seeded input of this shape");
  add_list("--output", arguments.options.outputs, "NAME",
           "A value to compute in place of the outputs");
  add_list("--disable", arguments.options.disable, "NAME", "A rewrite or an algorithm to turn off");
  add_list("--keep-exact", arguments.options.keep_exact, "PATTERN", "Nodes that stay in float32");
  added->add_option_function<std::string>(
      "--precision",
      [&](const std::string& name) { arguments.options.precision = precision_named(name); },
      "exact or fast [exact]");
  added
      ->add_option_function<std::vector<std::string>>(
          "--bucket",
          [&](const std::vector<std::string>& texts) {
            arguments.options.buckets = parse_buckets(texts);
          },
          "Sizes of a dynamic axis to plan for at load")
      ->type_name("AXIS=1,4,8")
      ->allow_extra_args(false);
  added->add_option("--plugin", arguments.options.plugins, "A shared library of operators")
      ->type_name("FILE")
      ->allow_extra_args(false);
  added->add_option("--device", arguments.options.device, "cpu or cuda [cpu]");
  added->add_flag("--mmap", arguments.options.mmap,
                  "Share a .tcm file's weights with other processes");
  added
      ->add_option("--threads", arguments.options.threads, "The thread count [the available cores]")
      ->check(CLI::Range(1, kMaxThreads));
  added
      ->add_option("--memory-limit", arguments.options.memory_limit,
                   "The most memory for a run's inner values, as in 512MiB")
      ->transform(CLI::AsSizeValue(true).description(""))
      ->type_name("BYTES");
  added->add_flag("!--no-optimize", arguments.options.optimize, "Run the graph as it is written");
  added->add_flag("--json", arguments.json, "Print JSON");
  added->callback([&arguments, command] {
    // Commands load and inspect models with options of their own, too.
    const PluginScope plugins(arguments.options.plugins);
    const Outcome outcome = command(arguments);
    std::cout << outcome.text;
    if (outcome.status != 0) throw CLI::RuntimeError(outcome.status);
  });
  return added;
}

void add_measuring_commands(CLI::App& app, Arguments& arguments) {
  const auto add_file = [](CLI::App* command, const char* flag, std::string& path,
                           const char* help) {
    command->add_option(flag, path, help)->type_name("FILE");
  };
  CLI::App* bench =
      add_command(app, "bench", "Measure a model's latency", arguments, bench_command);
  bench->add_option("--runs", arguments.runs, "How many runs to time [about two seconds' worth]")
      ->check(CLI::PositiveNumber);
  add_file(bench, "--save", arguments.output, "Keep the figures, and each kernel's time, as JSON");
  add_file(bench, "--baseline", arguments.baseline, "Compare with what --save kept");

  CLI::App* profile = add_command(app, "profile", "Show where the time goes, and what to try next",
                                  arguments, profile_command);
  profile->add_option("--runs", arguments.runs, "How many runs to record [about a second's worth]")
      ->check(CLI::PositiveNumber);
  profile->add_option("--rows", arguments.rows, "How many of the slowest kernels to list [10]")
      ->check(CLI::NonNegativeNumber);
  add_file(profile, "-o,--html", arguments.output, "Write the report as one HTML page");
  add_file(profile, "--trace", arguments.trace, "Write a Chrome trace, for Perfetto");

  CLI::App* compare =
      add_command(app, "compare", "Find the first value that drifts from the graph as written",
                  arguments, compare_command);
  add_file(compare, "--reference", arguments.reference, "The ONNX model to run as written [MODEL]");
  compare->add_option("--expected", arguments.expected, "Compare this output with a file instead")
      ->type_name("NAME=FILE.npy")
      ->allow_extra_args(false)
      ->excludes("--reference");
  compare
      ->add_option("--tolerance", arguments.tolerance,
                   "The relative L2 error above which it exits with 2 [1e-4; 1e-2 if fast]")
      ->check(CLI::NonNegativeNumber);
}

int run(int argc, char** argv) {
  CLI::App app("Runs ONNX models on the CPU.", "tilecast");
  app.set_version_flag("--version", std::string(version()));
  app.require_subcommand(1);
  Arguments arguments;
  CLI::App* once = add_command(app, "run", "Run a model once", arguments, run_command);
  once->add_option("-o", arguments.output, "Write each output to FOLDER/NAME.npy")
      ->type_name("FOLDER");
  once->add_option("--timeout", arguments.timeout, "Fail if the run takes longer")
      ->type_name("SECONDS");
  add_command(app, "compile", "Compile a model into a .tcm file", arguments, compile_command)
      ->add_option("-o", arguments.output, "The file to write [MODEL with the ending .tcm]")
      ->type_name("FILE");
  add_command(app, "inspect", "Show inputs, outputs, operators and all that is unsupported",
              arguments, inspect_command)
      ->add_flag("--plan", arguments.plan,
                 "Show the kernels, the arena and the declined rewrites too");
  add_measuring_commands(app, arguments);
  CLI11_PARSE(app, argc, argv);
  if (!std::cout.flush()) fail_system(errno, "cannot write to the standard output");
  return 0;
}

}  // namespace
}  // namespace tilecast::cli

int main(int argc, char** argv) {
  try {
    return tilecast::cli::run(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("tilecast: out of memory\n", stderr);
    return 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tilecast: %s\n", error.what());
    return 1;
  }
}
