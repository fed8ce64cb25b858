#include "api/llm/scheduler.h"

#include <algorithm>
#include <array>

namespace heddle::llm {
namespace {

int64_t commonLength(std::span<const Token> a, std::span<const Token> b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace

Scheduler::Scheduler(std::shared_ptr<Model> model)
    : model_(std::move(model)), pool_(model_->environment().world->threadCount()) {}

Status Scheduler::add(int64_t id, const std::vector<Token>& prompt, const Generation& generation) {
  if (prompt.empty()) return invalidArgument("the prompt is empty");
  Session session(model_);
  HEDDLE_TRY(session.append(prompt));
  waiting_.push_back({{id}, std::move(session), generation, std::ssize(prompt)});
  return {};
}

void Scheduler::cancel(int64_t id) {
  const auto isIt = [&](const Request& request) { return request.event.id == id; };
  waiting_.remove_if(isIt);
  if (const auto request = std::ranges::find_if(running_, isIt); request != running_.end()) {
    keep(std::move(request->session), request->promptLength);
    running_.erase(request);
  }
}

std::vector<Scheduler::Event> Scheduler::step() {
  admit();
  prefill();
  decode();
  sample();
  std::vector<Event> events;
  for (auto request = running_.begin(); request != running_.end();) {
    Event& event = request->event;
    const bool hasEnded = request->generation.isOver(request->session) || !event.status.ok();
    event.finish = request->generation.finish();
    if (hasEnded || event.token) events.push_back(event);
    event.token.reset();
    if (hasEnded) keep(std::move(request->session), request->promptLength);
    request = hasEnded ? running_.erase(request) : std::next(request);
  }
  return events;
}

void Scheduler::admit() {
  while (!waiting_.empty() && std::ssize(running_) < model_->batch() &&
         !awaitsPrefix(waiting_.front())) {
    waiting_.front().event.status = reusePrefix(waiting_.front());
    running_.splice(running_.end(), waiting_, waiting_.begin());
  }
}

/// Whether a running request has yet to compute tokens that this one's prompt begins with.
bool Scheduler::awaitsPrefix(const Request& request) const {
  const std::span<const Token> prompt = request.session.tokens();
  return std::ranges::any_of(running_, [&](const Request& other) {
    const int64_t common = commonLength(prompt.first(prompt.size() - 1), other.session.tokens());
    return other.session.cached() < std::min(common, other.promptLength);
  });
}

Status Scheduler::reusePrefix(Request& request) {
  const std::span<const Token> prompt = request.session.tokens();
  const Session* source = nullptr;
  int64_t length = 0;
  const auto consider = [&](const Session& session) {
    if (const int64_t reusable = session.reusableFor(prompt); reusable > length) {
      std::tie(source, length) = std::pair(&session, reusable);
    }
  };
  for (const Finished& other : finished_) consider(other.session);
  for (const Request& other : running_) consider(other.session);
  if (source == nullptr) return {};

  const auto finished =
      std::ranges::find(finished_, source, [](const Finished& other) { return &other.session; });
  // The next turn of a conversation takes the cache over. Any other request gets a copy.
  const bool takesOver = finished != finished_.end() &&
                         commonLength(prompt, source->tokens()) >= finished->promptLength;
  HEDDLE_ASSIGN(Session session,
                takesOver ? Result<Session>(std::move(finished->session)) : source->fork(length));
  if (takesOver) {
    finished_.erase(finished);
  } else if (finished != finished_.end()) {
    finished_.splice(finished_.end(), finished_, finished);
  }
  HEDDLE_TRY(session.rewind(length));
  HEDDLE_TRY(session.append(prompt.subspan(length)));
  request.event.reused = session.cached();
  request.session = std::move(session);
  return {};
}

void Scheduler::prefill() {
  const auto request = std::ranges::find_if(running_, [](const Request& each) {
    return each.event.status.ok() && each.session.needsPrefill();
  });
  if (request == running_.end()) return;
  Session& session = request->session;
  request->event.status = Session::advance(std::array{&session});
  // A state that cannot forget serves other prompts only as it is now.
  if (model_->decoder()->canRewind() || session.needsPrefill()) return;
  if (Result<Session> copy = session.fork(session.cached()); copy.ok()) {
    keep(*std::move(copy), INT64_MAX);
  }
}

void Scheduler::decode() {
  std::vector<Session*> batch;
  std::vector<Event*> events;
  for (Request& request : running_) {
    if (!request.event.status.ok() || request.session.needsPrefill()) continue;
    if (request.session.hasLogits()) continue;
    batch.push_back(&request.session);
    events.push_back(&request.event);
  }
  const Status status = Session::advance(batch);
  for (Event* event : events) event->status = status;
}

void Scheduler::sample() {
  constexpr int64_t kNanosForLogit = 2;
  std::vector<Request*> ready;
  for (Request& request : running_) {
    if (request.event.status.ok() && request.session.hasLogits()) ready.push_back(&request);
  }
  const int64_t cost = std::ssize(ready) * model_->vocabularySize() * kNanosForLogit;
  pool_.parallelFor(std::ssize(ready), cost, [&](int64_t begin, int64_t end, int) {
    for (Request* request : std::span(ready).subspan(begin, end - begin)) {
      const Result<std::optional<Token>> token = request->generation.next(request->session);
      request->event.status = token.status();
      if (token.ok()) request->event.token = *token;
      request->event.logprobs = request->generation.logprobs();
    }
  });
}

void Scheduler::keep(Session session, int64_t promptLength) {
  if (session.cached() == 0) return;
  finished_.push_back({std::move(session), promptLength});
  if (std::ssize(finished_) > model_->batch()) finished_.pop_front();
}

}  // namespace heddle::llm
