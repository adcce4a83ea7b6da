#include "entry.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

namespace stand_in {
namespace {

constexpr int EXIT_MISUSE = 70;

struct Failure {
    uint64_t skip, times;
    int status;
};

// Never destroyed, since other threads may still call while the process exits.
auto& lock = *new std::recursive_mutex;
auto& counters = *new std::map<std::string, uint64_t>;
auto& failures = *new std::map<std::string, Failure>;
bool was_misused;
const char* current_entry = "";

[[gnu::constructor]] void report_at_exit() {
    std::atexit([] {
        std::lock_guard held(lock);
        if (const char* path = std::getenv("STAND_IN_REPORT")) {
            FILE* report = std::fopen(path, "a");
            for (auto& [name, count] : counters) std::fprintf(report, "%s=%lu\n", name.c_str(), count);
            std::fclose(report);
        }
        if (was_misused) _exit(EXIT_MISUSE);
    });
}

// Programs that cannot call `stand_in_fail` take its arguments from the environment.
[[maybe_unused]] const bool has_failure_from_environment = [] {
    const char* text = std::getenv("STAND_IN_FAIL");
    if (!text) return false;
    char name[64];
    Failure failure;
    if (std::sscanf(text, "%63s %lu %lu %d", name, &failure.skip, &failure.times, &failure.status) != 4) {
        std::fputs("stand-in: STAND_IN_FAIL must be 'NAME SKIP TIMES STATUS'\n", stderr);
        _exit(EXIT_MISUSE);
    }
    failures[name] = failure;
    return true;
}();

}  // namespace

int enter(const char* name, const std::function<void()>& body) {
    std::lock_guard held(lock);
    current_entry = name;
    ++counter(name);
    try {
        fail_if_arranged(name);
        body();
        return 0;
    } catch (Refusal refusal) {
        return refusal.status;
    }
}

void fail_if_arranged(const std::string& name) {
    auto found = failures.find(name);
    if (found == failures.end()) return;
    Failure& failure = found->second;
    if (failure.skip > 0) {
        --failure.skip;
    } else if (failure.times > 0) {
        --failure.times;
        ++counter("arranged failures");
        throw Refusal{failure.status};
    }
}

void misuse(int status, const std::string& complaint) {
    std::fprintf(stderr, "stand-in: in %s: %s\n", current_entry, complaint.c_str());
    was_misused = true;
    throw Refusal{status};
}

uint64_t& counter(const std::string& name) { return counters[name]; }

long setting(const char* name, long otherwise) {
    const char* text = std::getenv(name);
    return text ? std::atol(text) : otherwise;
}

}  // namespace stand_in

using namespace stand_in;

void stand_in_fail(const char* name, uint64_t skip, uint64_t times, int status) {
    std::lock_guard held(lock);
    failures[name] = {skip, times, status};
}

uint64_t stand_in_count(const char* name) {
    std::lock_guard held(lock);
    return counter(name);
}
