name: release
deadline: 30m
inputs:
  version: {type: string}
  replicas: {type: integer, minimum: 1, default: 3}
steps:
  scale_up:
    tool: scale
    args: {version: "${inputs.version}", replicas: "${inputs.replicas}"}
    undo:
      tool: scale
      args: {version: "${inputs.version}", replicas: 0}
  ready:
    tool: ready_replicas
    after: [scale_up]
    args: {version: "${inputs.version}"}
    until: ${result >= inputs.replicas}
    every: 200ms
    deadline: 5m
  canary:
    tool: shift_traffic
    after: [ready]
    args: {version: "${inputs.version}", percent: 10}
    undo:
      tool: shift_traffic
      args: {version: "${inputs.version}", percent: 0}
  soak:
    sleep: 1s
    after: [canary]
  healthy:
    tool: check_errors
    after: [soak]
    args: {version: "${inputs.version}"}
  everyone:
    tool: shift_traffic
    after: [healthy]
    args: {version: "${inputs.version}", percent: 100}
output: ${inputs.version} has all traffic
