// A profile as JSON: the report, the Chrome trace, and the data of the HTML page.
#include "base/json.h"

#include <map>
#include <utility>

#include "base/cpu.h"
#include "base/text.h"
#include "profiler/reports.h"
#include "profiler/wording.h"

namespace tilecast {
namespace {

using Event = Recording::Event;

constexpr std::string_view kPage =
#include "report_page.inc"
    ;

Json or_null(const std::optional<int64_t>& value) { return value ? Json(*value) : Json(); }

/// An object with a key for each value of an enumeration.
template <class Enum>
Json keyed_by(std::span<const double> values) {
  Json object;
  for (int i = 0; i < count(values); ++i) object[to_string(static_cast<Enum>(i))] = values[i];
  return object;
}

Json describe(std::span<const KernelProfile> kernels) {
  Json list = Json::array();
  for (const KernelProfile& k : kernels) {
    Json shapes = Json::array();
    for (const Dims& shape : k.shapes) shapes.push_back(to_json(shape));
    list.push_back({{"kernel", k.kernel},
                    {"algorithm", k.algorithm},
                    {"operation", k.operation},
                    {"device", to_string(k.device)},
                    {"compute", to_string(k.compute)},
                    {"unit", k.matrix ? "matrix" : "vector"},
                    {"nodes", k.nodes},
                    {"shapes", shapes},
                    {"copy_cause", k.copy_cause.empty() ? Json() : Json(k.copy_cause)},
                    {"calls", k.calls},
                    {"flops", k.flops},
                    {"bytes", k.bytes},
                    {"bytes_copied", k.bytes_copied},
                    {"cache_misses", or_null(k.cache_misses)},
                    {"time_ms", k.time_ms},
                    {"waiting_ms", k.waiting_ms},
                    {"median_ms", k.median_ms},
                    {"spread_ms", k.spread_ms},
                    {"share", k.share},
                    {"floor_ms", k.floor_ms},
                    {"peak_use", k.peak_use},
                    {"bandwidth_use", k.bandwidth_use},
                    {"level", to_string(k.level)},
                    {"bound", to_string(k.bound)}});
  }
  return list;
}

Json describe(const MachineLimits& limits) {
  return {{"cpu", cpu().name},
          {"isa", isa_name(cpu().isa)},
          {"gpu", limits.gpu.empty() ? Json() : Json(limits.gpu)},
          {"threads", limits.threads},
          {"float32_gflops", limits.float32_gflops},
          {"float64_gflops", limits.float64_gflops},
          {"int16_gflops", limits.int16_gflops},
          {"tf32_gflops", limits.tf32_gflops},
          {"read_gb_per_s", keyed_by<MemoryLevel>(limits.read_gb_per_s)},
          {"gb_per_s", keyed_by<MemoryLevel>(limits.gb_per_s)}};
}

Json describe(const Verdict& verdict) {
  return {{"wall", to_string(verdict.wall)},
          {"headline", headline(verdict.wall)},
          {"evidence", verdict.evidence},
          {"advice", verdict.advice}};
}

Json describe(const ProfileReport& r) {
  return {{"limits", r.verdict ? describe(r.limits) : Json()},
          {"calls", r.calls},
          {"wall_ms", r.wall_ms},
          {"kernel_ms", r.kernel_ms},
          {"gap_ms", r.gap_ms},
          {"outside_ms", r.outside_ms},
          {"waiting_ms", r.waiting_ms},
          {"computing_share", r.computing_share},
          {"flops", r.flops},
          {"bytes", r.bytes},
          {"bytes_copied", r.bytes_copied},
          {"matrix_use", r.matrix_use},
          {"vector_use", r.vector_use},
          {"cache_misses", or_null(r.cache_misses)},
          {"arena_bytes", r.arena_bytes},
          {"peak_allocated_bytes", r.peak_allocated_bytes},
          {"peak_resident_bytes", r.peak_resident_bytes},
          {"plan_hits", r.plan_hits},
          {"plan_misses", r.plan_misses},
          {"dropped_events", r.dropped_events},
          {"wall_shares", keyed_by<Wall>(r.wall_shares)},
          {"verdict", r.verdict ? describe(*r.verdict) : Json()},
          {"costliest", describe(r.costliest)},
          {"kernels", describe(r.kernels)}};
}

std::string one_line(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

double to_us(int64_t ns) { return static_cast<double>(ns) / 1e3; }

/// Lanes are numbered from 1, in the order in which their threads first appear.
struct Lanes {
  std::map<int, int> numbers;
  std::vector<std::string> names;

  explicit Lanes(std::span<const Event> events) {
    for (const Event& event : events) {
      const auto [entry, is_new] = numbers.try_emplace(event.thread, count(names) + 1);
      const char* role = event.kind == Event::Kind::tasks ? "worker" : "caller";
      if (is_new) names.push_back(fmt::format("{} {}", role, entry->second));
    }
  }
};

const char* category(Event::Kind kind) {
  return kind == Event::Kind::call ? "call" : kind == Event::Kind::tasks ? "tasks" : "kernel";
}

Json trace_event(const Recording& recording, const Event& event, int lane) {
  Json json{{"ph", "X"},   {"cat", category(event.kind)},   {"pid", 1},
            {"tid", lane}, {"ts", to_us(event.time.begin)}, {"dur", to_us(event.time.size())}};
  if (event.kind == Event::Kind::call) {
    json["name"] = recording.call_names[event.index];
    return json;
  }
  const KernelProfile& k = recording.rows[event.index].kernel;
  json["name"] = k.nodes.empty() ? k.kernel : fmt::format("{} {}", k.kernel, k.nodes[0]);
  if (event.kind == Event::Kind::tasks) return json;
  json["args"] = {{"operation", k.operation},      {"nodes", k.nodes},
                  {"algorithm", k.algorithm},      {"compute", to_string(k.compute)},
                  {"shapes", signature(k.shapes)}, {"flops", k.flops / k.calls},
                  {"bytes", k.bytes / k.calls}};
  if (!k.copy_cause.empty()) json["args"]["copy_cause"] = k.copy_cause;
  return json;
}

/// The spans in which threads worked, and the calls around them.
Json timeline(const Recording& recording) {
  // A browser draws this many at once. The Chrome trace has them all.
  constexpr std::size_t kMostShown = 6000;
  const auto events =
      std::span(recording.events).first(std::min(recording.events.size(), kMostShown));
  const Lanes lanes(events);
  Json spans = Json::array();
  Json calls = Json::array();
  for (const Event& event : events) {
    if (event.kind == Event::Kind::shared_kernel) continue;
    (event.kind == Event::Kind::call ? calls : spans)
        .push_back({lanes.numbers.at(event.thread) - 1, to_us(event.time.begin),
                    to_us(event.time.end), event.index});
  }
  const bool whole =
      events.size() == recording.events.size() && recording.totals.dropped_events == 0;
  return {{"lanes", lanes.names}, {"spans", spans}, {"calls", calls}, {"whole", whole}};
}

Json arena_map(const Recording& recording) {
  Json blocks = Json::array();
  for (const auto& [block, node] : recording.arena) {
    blocks.push_back({{"offset", block.offset},
                      {"bytes", block.bytes},
                      {"first", block.first},
                      {"last", block.last},
                      {"scratch", block.scratch},
                      {"node", node}});
  }
  return blocks;
}

}  // namespace

std::string as_json(const ProfileReport& report) { return to_text(describe(report)); }

// Written an event at a time: as one document a long trace would take hundreds of megabytes.
void write_chrome_trace(const Recording& recording, OutputFile& file) {
  constexpr std::size_t kWriteAt = 1 << 20;
  const auto name = [](const char* what, int lane, const std::string& text) {
    return one_line(
        {{"ph", "M"}, {"name", what}, {"pid", 1}, {"tid", lane}, {"args", {{"name", text}}}});
  };
  const Lanes lanes(recording.events);
  std::string text = "{\"traceEvents\": [\n" + name("process_name", 1, "tilecast");
  for (int i = 0; i < count(lanes.names); ++i) {
    text += ",\n" + name("thread_name", i + 1, lanes.names[i]);
  }
  for (const Event& event : recording.events) {
    text += ",\n" + one_line(trace_event(recording, event, lanes.numbers.at(event.thread)));
    if (text.size() < kWriteAt) continue;
    file.write(text);
    text.clear();
  }
  file.write(text + "\n]}\n");
}

std::string as_html(const ProfileReport& report, const Recording& recording) {
  Json data = describe(report);
  data["timeline"] = timeline(recording);
  data["arena"] = arena_map(recording);

  constexpr std::string_view kSlot = "PROFILE_DATA";
  const std::size_t slot = kPage.find(kSlot);
  std::string page(kPage.substr(0, slot));
  // '<' occurs only inside strings, and without it nothing can end the script element.
  for (const char letter : one_line(data)) {
    page += letter == '<' ? std::string_view("\\u003c") : std::string_view(&letter, 1);
  }
  return page.append(kPage.substr(slot + kSlot.size()));
}

}  // namespace tilecast
