// The pattern-and-patch driver.
#include "graph/rewrite.h"

#include <algorithm>
#include <iterator>
#include <unordered_set>

namespace tilecast {
namespace {

class Driver {
 public:
  Driver(Graph& graph, std::span<const Rule> rules) : graph_(graph), rules_(rules) {}

  /// One walk over the graph. Returns whether it changed anything.
  bool sweep() {
    declined_.clear();
    bool changed = false;
    auto& nodes = graph_.nodes();
    for (auto next = nodes.begin(); next != nodes.end();) {
      // A rewrite removes only its root and nodes before it.
      Node* node = &*next++;
      while (node != nullptr && node->op) {
        node = rewrite(node, changed);
      }
    }
    graph_.set_cursor(nullptr);
    graph_.erase_all_unused();
    return changed;
  }

  const std::vector<Declined>& declined() const { return declined_; }

 private:
  /// Returns the replacement if it is a new node, which may match further.
  Node* rewrite(Node* root, bool& changed) {
    if (root->users.empty() && root->pins == 0) return nullptr;
    for (const Rule& rule : rules_) {
      Match match;
      Node* replacement = nullptr;
      std::vector<Node*> added;
      if (!rule.pattern.match(root, match,
                              [&] { return propose(rule, match, replacement, added); })) {
        continue;
      }
      changed = true;
      graph_.replace(root, replacement);
      credit(added, graph_.erase_unused(root));
      credit(added, std::exchange(others_sources_, {}));
      return std::ranges::contains(added, replacement) ? replacement : nullptr;
    }
    return nullptr;
  }

  bool propose(const Rule& rule, const Match& match, Node*& replacement,
               std::vector<Node*>& added) {
    Node* root = match.root();
    if (const Node* escaping = match.escaping_node()) {
      note(rule, root, fmt::format("\"{}\" is needed elsewhere too", escaping->fact.name));
      return false;
    }
    if (graph_.has_spent_its_budget()) {
      note(rule, root, "the constants that loading may compute have reached their limit");
      return false;
    }
    const auto last_old = std::prev(graph_.place_of(root));
    graph_.set_cursor(root);
    Patch patch(graph_);
    try {
      replacement = rule.rewrite(match, patch);
    } catch (const Undecided&) {
      replacement = patch.decline("a rank is unknown until the model runs");
    }
    if (replacement == nullptr) {
      if (!patch.reason().empty()) note(rule, root, patch.reason());
      return false;
    }
    if (!come_after(root, patch.others())) return false;
    for (auto node = std::next(last_old); &*node != root; ++node) {
      if (node->op) added.push_back(&*node);
    }
    for (const auto& [old, other] : patch.others()) {
      graph_.replace(old, other);
      others_sources_.append_range(old->sources);
    }
    return true;
  }

  bool come_after(const Node* root, std::span<const std::pair<Node*, Node*>> others) const {
    std::unordered_set<const Node*> unseen;
    for (const auto& [old, replacement] : others) unseen.insert(old);
    for (auto node = graph_.place_of(root); !unseen.empty() && node != graph_.nodes().end();
         ++node) {
      unseen.erase(&*node);
    }
    return unseen.empty();
  }

  void note(const Rule& rule, const Node* root, std::string reason) {
    if (root->sources.empty()) return;
    Declined entry{std::string(rule.name), root->sources.back(), std::move(reason)};
    if (declined_.empty() || declined_.back() != entry) declined_.push_back(std::move(entry));
  }

  static void credit(std::span<Node* const> added, std::span<const Source> sources) {
    // A chain that collapses link by link would otherwise copy its whole history each time.
    constexpr std::size_t kMostSources = 128;
    for (Node* node : added) {
      std::vector<Source>& own = node->sources;
      for (const Source& source : sources.last(std::min(sources.size(), kMostSources))) {
        if (!std::ranges::contains(own, source)) own.push_back(source);
      }
    }
  }

  Graph& graph_;
  std::span<const Rule> rules_;
  std::vector<Declined> declined_;
  std::vector<Source> others_sources_;
};

}  // namespace

void apply_rules(Graph& graph, std::span<const Rule> rules, std::vector<Declined>& declined) {
  Driver driver(graph, rules);
  while (driver.sweep()) {
  }
  declined.insert(declined.end(), driver.declined().begin(), driver.declined().end());
}

}  // namespace tilecast
