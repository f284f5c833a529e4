"""A job's graph from its plans: the one that Flink's REST API gives, and the compiled plan of an SQL job."""

from spill.flink.graph.plans.graph import graph_of_plans as graph_of_plans
