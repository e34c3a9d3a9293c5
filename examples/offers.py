"""From a shop's log to a served bandit, whose decisions get late rewards and teach a better version.

The shop and its first log are generated: a script has shown offers at random. The versions are exported to
`serving/offers`. If TF Serving runs on that folder, give the model's URL as the second argument. The first is the
thousands of visits that are served.
"""

import sys

import numpy as np
import pandas as pd

import tfrl

OFFERS = "coupon", "free shipping", "gift", "nothing"
CITIES = "Accra", "Kyoto", "Lima", "Oslo", "Perth", "Quito"
random = np.random.default_rng(0)


def visit(cities=CITIES):
    return {"city": random.choice(cities), "device": random.choice(["phone", "desktop"]), "basket": random.gamma(2, 20)}


def chance(request, offer):
    """How likely the visitor is to buy. Each city has a favourite offer, and a full basket likes free shipping."""
    is_favourite = offer == OFFERS[CITIES.index(request["city"]) % 4]
    return 0.05 + 0.25 * is_favourite + 0.3 * (offer == "free shipping" and request["basket"] > 60)


def true_return(actor):
    requests = [visit() for _ in range(2000)]
    offers = [actor.action_words["action"][choice] for choice in actor.predict(requests)]
    return np.mean(list(map(chance, requests, offers)))


# The first log knows only four of the six cities.
rows = [visit(CITIES[:4]) | {"offer": random.choice(OFFERS), "probability": 0.25} for _ in range(8000)]
pd.DataFrame([row | {"bought": random.random() < chance(row, row["offer"])} for row in rows]).to_csv("shop.csv")
columns = {"observation_columns": ["city", "device", "basket"], "action_columns": "offer", "reward_column": "bought"}
log = tfrl.Episodes.load("shop.csv", one_step=True, **columns)

bandit = tfrl.Bandit(log, seed=0)
bandit.fit(log[:6000], verbose=0)
found = tfrl.estimate(bandit, log[6000:])
print(found["reason"] or "Estimated: {episode_return:.3f}, where the log earned {logged_return:.3f}".format(**found))
bandit.export("serving/offers")
first = true_return(bandit)

# The server decides at once. Purchases are reported later, in any order, and by another actor.
model = sys.argv[2] if len(sys.argv) > 2 else "serving/offers"
server, purchases = tfrl.runtime.load(model, log="offers-log", seed=0), []
for _ in range(1000 * int(sys.argv[1] if len(sys.argv) > 1 else 8)):
    decision = server.decide(request := visit())
    if random.random() < chance(request, server.action_words["action"][decision.action]):
        purchases.append(decision.id)
checkout = tfrl.runtime.load(model, log="offers-log")
for purchase in random.permutation(purchases):
    checkout.reward(1, id=purchase)

served = tfrl.Episodes.load("offers-log", missing_reward=0)  # No news means no purchase.
bandit.fit(tfrl.Episodes.concatenate([log, served]), verbose=0)
bandit.export("serving/offers")
print(f"The true return of a visit is {first:.3f} with version 1, and {true_return(bandit):.3f} with version 2.")
