# METADATA
# title: An example say in sandlatch's decisions
# description: |
#   Any rule in `deny` refuses a request, and any in `ask` sends it to a person. OPA can only add caution:
#   `allow` leaves the request to the guards and the cohort's mode.
package sandlatch

# Recorded in every decision. Change it with the rules.
version := "example-1"

decision := {"verdict": "deny", "reason": concat("; ", deny), "version": version} if {
	count(deny) > 0
} else := {"verdict": "ask", "reason": concat("; ", ask), "version": version} if {
	count(ask) > 0
} else := {"verdict": "allow", "version": version}

deny contains "a workload under legal hold is never killed" if {
	input.request.action == "kill"
	input.binding.labels["legal-hold"] == "true"
}

ask contains "a kill cannot be undone, and the finding is not critical" if {
	input.request.action == "kill"
	input.request.severity < 5
}

ask contains "the workload is in production, and this would stop it working" if {
	input.request.action in {"pause", "kill", "block_egress"}
	not input.request.target.spare_allowlist
	input.binding.labels.tier == "production"
}
