// The pattern-and-patch driver: rules propose, and only the driver changes what the graph computes.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "graph/builder.h"
#include "graph/pattern.h"

namespace tilecast {

/// Builds the nodes that are to replace a match. Nothing uses them until the driver does.
class Patch : public Builder {
 public:
  using Builder::Builder;

  /// Turns the match down for a reason that users may want to know.
  Node* decline(std::string reason) {
    reason_ = std::move(reason);
    return nullptr;
  }
  const std::string& reason() const { return reason_; }

  /// Replaces `old` too. The driver turns the match down if `old` comes before its root.
  void replace_too(Node* old, Node* replacement) { others_.emplace_back(old, replacement); }
  const std::vector<std::pair<Node*, Node*>>& others() const { return others_; }

 private:
  std::string reason_;
  std::vector<std::pair<Node*, Node*>> others_;
};

struct Rule {
  std::string_view name;
  Pattern pattern;
  /// Returns what replaces the match's root, or null. The driver declines by itself where an inner
  /// value is used elsewhere, or the rule reads a shape whose rank is unknown.
  std::function<Node*(const Match&, Patch&)> rewrite;
};

struct Declined {
  std::string rule;
  Source source;
  std::string reason;

  friend bool operator==(const Declined&, const Declined&) = default;
};

/// Applies the rules, in order of preference, until none matches.
void apply_rules(Graph& graph, std::span<const Rule> rules, std::vector<Declined>& declined);

}  // namespace tilecast
