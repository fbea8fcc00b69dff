// The status table's names, for filters.

import { words } from "../format.js";

const NAMES = [
  "ok", "accepted", "awaiting_approval", "bad_request", "unauthenticated", "denied", "not_found", "conflict",
  "retired", "too_large", "invalid_params", "tool_error", "rate_limited", "cancelled", "internal_error",
  "invalid_output", "network_error", "circuit_open", "no_provider", "overloaded", "timeout", "budget_exceeded",
  "loop_detected", "outcome_unknown",
];

export const STATUSES = { "": "Any", ...Object.fromEntries(NAMES.map((name) => [name, words(name)])) };
