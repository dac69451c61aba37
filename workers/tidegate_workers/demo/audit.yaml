name: audit
description: Audits this host, and writes what it finds to a report.
inputs:
  report: {type: string, description: The file to write.}
steps:
  disk: {tool: disk_usage}
  ports: {tool: listening_ports}
  kernel: {tool: kernel_version}
  secrets: {tool: environment_secrets}
  logs: {tool: system_log_folder}

  vulnerabilities:
    tool: cpu_vulnerabilities
    args:
      release: ${steps.kernel.release}
  load:
    tool: cpu_load
    after: [disk, ports, secrets]
    args: {seconds: 2}
  heading:
    tool: append
    args:
      path: ${inputs.report}
      text: "# Host audit\n\n${steps.kernel.system} ${steps.kernel.release} on ${steps.kernel.machine}\n"

  # Its path, and so its impact, is known only once `logs` has run. The gate refuses it, and the plan goes on.
  system_note:
    tool: append
    on_failure: continue
    args:
      path: ${steps.logs}/tidegate-audit.log
      text: "audited with the kernel ${steps.kernel.release}\n"

  findings:
    tool: write_up
    args:
      disk: ${steps.disk}
      ports: ${steps.ports}
      cpu: ${steps.vulnerabilities}
      secrets: ${steps.secrets}
      load: ${steps.load}
  report:
    tool: append
    after: [heading]
    args:
      path: ${inputs.report}
      text: ${steps.findings}
output: ${inputs.report}
