"""The function that pipeline.yaml names."""


class InEuros:
    def __init__(self, rates):
        self.euros_per = {row["currency"]: row["euros"] for row in rates}

    def __call__(self, order):
        return {**order, "euros": round(order["amount"] * self.euros_per[order["currency"]], 2)}
