#include "runtime/vm/interpreter.h"

#include <algorithm>
#include <optional>

#include "core/base/clock.h"

namespace heddle::runtime {
namespace {

using bytecode::Opcode;

std::optional<int64_t> compute(Opcode opcode, int64_t a, int64_t b) {
  int64_t result = 0;
  switch (opcode) {
    case Opcode::kAdd:
      return __builtin_add_overflow(a, b, &result) ? std::nullopt : std::optional(result);
    case Opcode::kMultiply:
      return __builtin_mul_overflow(a, b, &result) ? std::nullopt : std::optional(result);
    case Opcode::kFloorDivide:
      b = std::max<int64_t>(b, 1);
      return a / b - (a % b < 0 ? 1 : 0);
    case Opcode::kMin:
      return std::min(a, b);
    case Opcode::kMax:
      return std::max(a, b);
    case Opcode::kEqual:
      return a == b ? 1 : 0;
    default:
      return a <= b ? 1 : 0;
  }
}

Status cancellation() { return {StatusCode::kCancelled, "the invocation was cancelled"}; }

}  // namespace

Interpreter::Interpreter(const Module& module, Queue& queue, std::span<Caller> callers,
                         const DeviceAssignment& assignment, Communicator* communicator)
    : module_(module),
      queue_(queue),
      callers_(callers),
      cancelled_(*assignment.cancelled),
      position_(assignment.position),
      communicator_(communicator),
      starts_(module.program().collectives.size()) {
  const Executable* executable = module.executable();
  for (uint32_t i = 0; executable != nullptr && i < executable->kernelCount(); ++i) {
    const Executable::Arity arity = executable->arity(i);
    bindings_.resize(std::max<size_t>(bindings_.size(), arity.bindings));
    sizes_.resize(std::max<size_t>(sizes_.size(), arity.sizes));
  }
}

Status Interpreter::run(std::span<const uint32_t> code, Frame& frame) {
  int64_t* const registers = frame.registers.data();
  for (;;) {
    const uint32_t* const instruction = code.data() + frame.pc;
    const uint32_t* const operands = instruction + 1;
    frame.pc += bytecode::wordsOf(*instruction);
    switch (const Opcode opcode = bytecode::opcodeOf(*instruction)) {
      case Opcode::kReturn:
        return {};
      case Opcode::kJump:
        if (isCancelled()) return cancellation();
        frame.pc = operands[0];
        break;
      case Opcode::kJumpIfZero:
        if (isCancelled()) return cancellation();
        if (registers[operands[0]] == 0) frame.pc = operands[1];
        break;
      case Opcode::kMove:
        registers[operands[0]] = registers[operands[1]];
        break;
      case Opcode::kAdd:
      case Opcode::kMultiply:
      case Opcode::kFloorDivide:
      case Opcode::kMin:
      case Opcode::kMax:
      case Opcode::kEqual:
      case Opcode::kLessEqual: {
        const auto result = compute(opcode, registers[operands[1]], registers[operands[2]]);
        if (!result) return invalidArgument("a tensor is too large: its size overflows 64 bits");
        registers[operands[0]] = *result;
        break;
      }
      case Opcode::kCheck:
        if (registers[operands[0]] != 0) break;
        return {StatusCode::kInvalidArgument, module_.program().messages[operands[1]]};
      case Opcode::kSetDim:
        frame.outputDims[operands[0]] = registers[operands[1]];
        break;
      case Opcode::kReserve:
        HEDDLE_TRY(frame.reserve(module_.device(), operands[0], registers[operands[1]]));
        break;
      case Opcode::kLoad:
      case Opcode::kStore:
      case Opcode::kCopy:
        HEDDLE_TRY(accessMemory(opcode, operands, frame));
        break;
      case Opcode::kDispatch:
      case Opcode::kCall:
        if (isCancelled()) return cancellation();
        HEDDLE_TRY(profiler_ == nullptr ? step(instruction, frame, nullptr)
                                        : profiledStep(instruction, frame));
        if (communicator_ != nullptr) HEDDLE_TRY(communicator_->progress());
        break;
      case Opcode::kPrepare:
        HEDDLE_TRY(callers_[operands[1]].prepare(frame, operands + 2));
        break;
      case Opcode::kDeviceId:
        registers[operands[0]] = position_;
        break;
      case Opcode::kStart:
        HEDDLE_TRY(start(operands, frame));
        break;
      case Opcode::kAwait: {
        HEDDLE_ASSIGN(const bool isDone, await(operands[0]));
        if (isDone) break;
        frame.pc -= bytecode::wordsOf(*instruction);
        return {};
      }
    }
  }
}

Status Interpreter::start(const uint32_t* operands, const Frame& frame) {
  if (profiler_ == nullptr) return communicator_->start(frame, operands + 1);
  const int64_t begin = nowNanos();
  HEDDLE_TRY(communicator_->start(frame, operands + 1));
  starts_[operands[1]] = {operands[0], nowNanos() - begin};
  return {};
}

/// A collective's step lasts as long as it held this device up.
Result<bool> Interpreter::await(uint32_t site) {
  if (profiler_ != nullptr && !isSuspended()) waitingSince_ = nowNanos();
  HEDDLE_ASSIGN(const bool isDone, communicator_->poll(site));
  if (isDone == isSuspended()) isSuspended_.store(!isDone, std::memory_order_relaxed);
  if (!isDone) return false;
  ++awaitCount_;
  if (profiler_ != nullptr) {
    profiler_->onStep(starts_[site].first, {waitingSince_ - starts_[site].second, nowNanos()});
  }
  return true;
}

Status Interpreter::accessMemory(Opcode opcode, const uint32_t* operands, Frame& frame) {
  if (opcode == Opcode::kCopy) {
    const int64_t bytes = frame.registers[operands[4]];
    HEDDLE_ASSIGN(const std::span<std::byte> to, frame.locate(operands, bytes));
    HEDDLE_ASSIGN(const std::span<std::byte> from, frame.locate(operands + 2, bytes));
    return queue_.copy(to.data(), from.data(), bytes);
  }
  int64_t& value = frame.registers[operands[0]];
  const uint32_t width = operands[3];
  const int64_t skipped = opcode == Opcode::kStore ? int64_t{operands[4]} * width : 0;
  HEDDLE_ASSIGN(const std::span<std::byte> memory, frame.locate(operands + 1, skipped + width));
  if (opcode == Opcode::kStore) return queue_.copy(memory.data() + skipped, &value, width);
  const Slot& slot = frame.slots[operands[1]];
  // Nothing writes to an input, so the host need not wait for the device to hand it back.
  if (slot.original() != nullptr && operands[1] >= frame.layout.input(0)) {
    std::memcpy(&value, slot.original() + (memory.data() - slot.data()), width);
  } else {
    HEDDLE_TRY(queue_.copy(&value, memory.data(), width));
    HEDDLE_TRY(queue_.finish());
  }
  const uint32_t unusedBits = 64 - 8 * width;
  value = value << unusedBits >> unusedBits;
  return {};
}

inline Status Interpreter::step(const uint32_t* instruction, Frame& frame,
                                const ShareObserver* observer) {
  const uint32_t* const operands = instruction + 1;
  if (bytecode::opcodeOf(*instruction) == Opcode::kCall) {
    return callers_[operands[1]].invoke(frame, operands + 2);
  }
  const int64_t* const registers = frame.registers.data();
  const uint32_t* const end = instruction + bytecode::wordsOf(*instruction);
  const uint32_t* word = operands + 5;
  for (uint32_t i = 0; i < operands[4]; ++i, word += 2) {
    bindings_[i] = frame.slots[word[0]].data() + registers[word[1]];
  }
  for (int64_t* size = sizes_.data(); word != end; ++word) *size++ = registers[*word];
  cost_ += std::clamp<int64_t>(registers[operands[3]], 0, INT32_MAX);
  return queue_.dispatch({.executable = module_.executable(),
                          .kernel = operands[1],
                          .bindings = bindings_.data(),
                          .sizes = sizes_.data(),
                          .units = registers[operands[2]],
                          .cost = registers[operands[3]],
                          .observer = observer});
}

Status Interpreter::profiledStep(const uint32_t* instruction, Frame& frame) {
  const uint32_t index = instruction[1];
  // A device with a clock of its own knows best how long a kernel ran.
  std::optional<StepTiming> measured;
  std::atomic<int64_t> busy = 0;
  const ShareObserver observer = [&](int thread, int64_t start, int64_t end) {
    if (module_.device().sharesHostMemory()) {
      busy.fetch_add(end - start, std::memory_order_relaxed);
      profiler_->onShare(index, thread, start, end);
    } else {
      measured = StepTiming{start, end};
    }
  };
  HEDDLE_TRY(queue_.finish());
  const int64_t start = nowNanos();
  HEDDLE_TRY(step(instruction, frame, &observer));
  HEDDLE_TRY(queue_.finish());
  StepTiming timing = measured.value_or(StepTiming{start, nowNanos()});
  if (bytecode::opcodeOf(*instruction) == Opcode::kDispatch &&
      module_.device().sharesHostMemory()) {
    timing.parts = frame.registers[instruction[3]];
    timing.waiting = timing.end - timing.start - busy / threads_;
  }
  profiler_->onStep(index, timing);
  return {};
}

}  // namespace heddle::runtime
