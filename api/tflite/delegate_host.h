// Shows a model's nodes to a program and its delegates, and hands over those that a delegate takes.
#pragma once

#include <deque>
#include <list>
#include <memory>
#include <vector>

#include "api/tflite/builtin_options.h"
#include "api/tflite/user_operators.h"

namespace heddle::tflite {

/// A partition is a run of nodes with nothing between them but the decoding of weights. Nodes that
/// change state stay with Heddle.
class DelegateHost {
 public:
  /// One of the file's operators or a delegate's kernel, as LiteRT shows it.
  struct Node {
    Node() = default;
    Node(const Node&) = delete;

    TfLiteNode node{};
    TfLiteRegistration registration{};
    TfLiteOperator handle{};
    BuiltinData options{};
    std::vector<OwnedIntArray> lists;
  };

  static Result<std::unique_ptr<DelegateHost>> create(const loader::Model& model,
                                                      UserOperators& operators);

  /// Null if there is no such node. Kernels follow the file's operators.
  Node* node(int subgraph, int index);
  size_t nodeCount(int subgraph) const;

  /// Offers the delegate each subgraph. After a failure it has no node.
  Status apply(TfLiteDelegate& delegate);
  /// Gives the kernels that do not work out shapes these, by tensor.
  Status reshape(int subgraph, const std::map<int, Shape>& shapes);
  /// Takes a delegate's nodes back, or with null those of all.
  void withdraw(const TfLiteDelegate* delegate);
  /// Spares a subgraph that offer.
  TfLiteStatus skip(int subgraph);

 private:
  struct Partition {
    OperatorRun run;
    TfLiteDelegateParams params;
  };
  struct Subgraph {
    std::deque<Node> nodes;
    std::list<Node> kernels;
    OwnedIntArray plan;
    bool isSkipped = false;
  };

  DelegateHost(UserOperators& operators, Model file);

  static DelegateHost& of(TfLiteContext* context) { return *OperatorContext::of(context).host; }
  /// Gives a context the functions that only a delegate may call.
  TfLiteContext* open(int subgraph);
  void close();
  void plan(int subgraph);
  bool canJoin(const OperatorRun& run, int index);
  Result<std::vector<Partition>> partition(int subgraph, const TfLiteIntArray* nodes);
  Status replace(int subgraph, const TfLiteRegistration& registration, const TfLiteIntArray* nodes,
                 TfLiteDelegate& delegate);

  UserOperators& operators_;
  Model file_;
  std::deque<Subgraph> subgraphs_;
  std::vector<OwnedIntArray> lists_;  ///< Of partitions, which kernels may keep.
  std::vector<TfLiteDelegateParams> preview_;
};

}  // namespace heddle::tflite
