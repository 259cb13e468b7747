package sandlatch_test

import data.sandlatch

verdict(request, labels) := result if {
	result := sandlatch.decision.verdict with input as {
		"request": object.union({"severity": 4, "target": {}}, request),
		"binding": {"labels": labels},
	}
}

test_a_narrow_block_is_allowed if verdict({"action": "block_destination"}, {"tier": "production"}) == "allow"

test_a_kill_waits_for_a_person if verdict({"action": "kill"}, {}) == "ask"

test_a_critical_kill_is_allowed if verdict({"action": "kill", "severity": 5}, {}) == "allow"

test_legal_hold_beats_asking if verdict({"action": "kill"}, {"legal-hold": "true"}) == "deny"

test_pausing_production_waits_for_a_person if verdict({"action": "pause"}, {"tier": "production"}) == "ask"

test_production_may_lose_egress_beyond_its_allowlist if {
	verdict({"action": "block_egress", "target": {"spare_allowlist": true}}, {"tier": "production"}) == "allow"
}

test_a_workload_without_a_binding_gets_an_answer if {
	sandlatch.decision.verdict == "allow" with input as {"request": {"action": "pause"}, "binding": null}
}
