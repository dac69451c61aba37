# Three reads and nine effects, three of each kind, in branches that fork and join.
name: order
steps:
  order: {tool: look_up, args: {what: order}}
  stock: {tool: look_up, args: {what: stock}}
  deposit: {tool: charge, args: {what: "${steps.order}"}}
  confirm: {tool: send_mail, args: {what: "${steps.order}"}}
  pick: {tool: print_label, args: {what: "${steps.stock}"}}
  carrier: {tool: look_up, args: {what: "${steps.pick}"}}
  balance: {tool: charge, args: {what: "${steps.deposit}"}, after: [confirm]}
  postage: {tool: charge, args: {what: "${steps.carrier}"}}
  invoice: {tool: send_mail, args: {what: "${steps.balance}"}}
  parcel: {tool: print_label, args: {what: "${steps.postage}"}, after: [balance]}
  tracking: {tool: send_mail, args: {what: "${steps.parcel}"}}
  archive: {tool: print_label, args: {what: "${steps.invoice}"}, after: [tracking]}
output: ${steps.archive}
