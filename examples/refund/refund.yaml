name: refund
inputs:
  order: {type: string}
steps:
  order:
    tool: find_order
    args:
      order_id: ${inputs.order}
  money:
    tool: refund
    deadline: 7d
    args:
      charge: ${steps.order.charge}
      cents: ${steps.order.cents}
  mail:
    tool: send_mail
    args:
      to: ${steps.order.email}
      body: We refunded order ${inputs.order}. The reference is ${steps.money.id}.
output: ${steps.money}
