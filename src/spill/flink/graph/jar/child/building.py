"""Runs the jar's `main` up to its `execute`, as `flink info` does, and reads the graph that it has built."""

from contextlib import suppress
from typing import NamedTuple

from jpype import JClass, JException, JProxy

from spill.flink.graph.jar.child.jvm import NO_EXECUTOR
from spill.flink.graph.jar.child.reflection import Java, causes, class_name, flink_class, private, summary, text_of
from spill.flink.graph.jar.messages import Connection, Failure, Graph, Launch, Vertex

_PARTITIONERS = {
    "KeyGroupStreamPartitioner": "hash",
    "RebalancePartitioner": "rebalance",
    "ShufflePartitioner": "rebalance",
    "GlobalPartitioner": "global",
    "ForwardPartitioner": "forward",
    "BroadcastPartitioner": "broadcast",
    "RescalePartitioner": "rescale",
}
_NO_JOB = "The program plan could not be fetched"
_LINKING = ("java.lang.LinkageError", "java.lang.ClassNotFoundException")


class BuildError(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class EdgeParts(NamedTuple):
    """What the sender used on one edge. Only `type_information` has an SQL row's names, and it may be None."""

    serializer: Java
    partitioner: Java
    type_information: Java


def build(launch: Launch, configuration: Java) -> tuple[Graph, list[EdgeParts]]:
    program = _program(launch, configuration)
    loader = program.getUserCodeClassLoader()
    types = _record_types()
    try:
        utilities = flink_class("client.program.PackagedProgramUtils")
        job = utilities.createJobGraph(program, configuration, launch.parallelism, False)
    except JException as thrown:
        raise BuildError(_failure_of_main(thrown)) from None
    JClass("java.lang.Thread").currentThread().setContextClassLoader(loader)
    return _read(job, loader, types)


def _program(launch: Launch, configuration: Java) -> Java:
    builder = flink_class("client.program.PackagedProgram").newBuilder()
    builder.setJarFile(JClass("java.io.File")(launch.jar)).setConfiguration(configuration)
    builder.setArguments(JClass("java.lang.String")[:](launch.arguments))
    if launch.main_class:
        builder.setEntryPointClassName(launch.main_class)
    try:
        classpaths = configuration.get(flink_class("configuration.PipelineOptions").CLASSPATHS) or ()
        urls = JClass("java.util.ArrayList")([JClass("java.net.URL")(each) for each in classpaths])
        return builder.setUserClassPaths(urls).build()
    except JException as thrown:
        chain = causes(thrown)
        raise BuildError(Failure("jar", f"Flink cannot load it: {summary(chain)}{_advice(chain)}")) from None


def _failure_of_main(thrown: Java) -> Failure:
    chain = causes(thrown)
    if _NO_JOB in str(thrown.getMessage()):
        return Failure("no job", "its main returned without a job: it calls no execute(), or catches what that throws")
    if any(NO_EXECUTOR in str(each.getMessage()) for each in chain):
        cause = "its main makes a local or remote environment, in which the job would really run. That was stopped"
        return Failure("no job", f"{cause}: it must use getExecutionEnvironment()")
    frames = (frame for frame in chain[-1].getStackTrace() if is_users_frame(frame))
    place = next((f", at {frame}" for frame in frames), "")
    is_wrapper = class_name(thrown).endswith(".ProgramInvocationException") and len(chain) > 1
    return Failure("main", f"its main failed: {summary(chain[is_wrapper:]).removesuffix('.')}{place}{_advice(chain)}")


def is_users_frame(frame: Java) -> bool:
    return not str(frame.getClassName()).startswith(("java.", "jdk.", "sun.", "org.apache.flink.", "org.jpype."))


def _advice(chain: list[Java]) -> str:
    if any(class_name(each) == "java.lang.UnsupportedClassVersionError" for each in chain):
        return ". It was built for a later Java: set JAVA_HOME"
    if any(isinstance(each, JClass(name)) for each in chain for name in _LINKING):
        version = flink_class("runtime.util.EnvironmentInformation").getVersion()
        return f". Check that it was built for Flink {version}, and that Flink's folder lib has the jars that it needs"
    return ""


def _record_types() -> dict[int, Java]:
    """Fills, while the graph is built, with each step's type by its id. The graph itself keeps only serializers."""
    types: dict[int, Java] = {}

    def recording(translator: Java) -> Java:
        def translate(transformation: Java, context: Java) -> Java:
            with suppress(JException):  # a type that could not be inferred is for Flink to report
                types[int(transformation.getId())] = transformation.getOutputType()
            return translator.translateForStreaming(transformation, context)

        methods = {"translateForStreaming": translate, "translateForBatch": translator.translateForBatch}
        return JProxy(flink_class("streaming.api.graph.TransformationTranslator"), dict=methods)

    with suppress(AttributeError):  # another Flink may keep them elsewhere, and then columns have no names
        generator = flink_class("streaming.api.graph.StreamGraphGenerator").class_
        for entry in private(private(None, "translatorMap", generator), "m").entrySet():
            entry.setValue(recording(entry.getValue()))
    return types


def _read(job: Java, loader: Java, types: dict[int, Java]) -> tuple[Graph, list[EdgeParts]]:
    config_of = flink_class("streaming.api.graph.StreamConfig")
    tasks = list(job.getVerticesSortedTopologicallyFromSources())
    heads = [config_of(task.getConfiguration()) for task in tasks]
    chains = [dict(head.getTransitiveChainedTaskConfigsWithSelf(loader)) for head in heads]
    operators = {int(number): config for chain in chains for number, config in chain.items()}
    graph, parts = Graph([], []), []
    for task, head, chain in zip(tasks, heads, chains, strict=True):
        names = [_safe(config.getOperatorName()) for config in chain.values()]
        graph.vertices.append(Vertex(_safe(task.getName()), int(task.getParallelism()), _operator_ids(task), names))
        for gate, (edge, job_edge) in enumerate(zip(head.getInPhysicalEdges(loader), task.getInputs(), strict=True)):
            result = job_edge.getSource()
            sender, partitioner = result.getProducer(), edge.getPartitioner()
            kind = _PARTITIONERS.get(str(partitioner.getClass().getSimpleName()), "custom")
            partition = int(sender.getProducedDataSets().indexOf(result))
            graph.connections.append(
                Connection(_operator_ids(sender)[0], _operator_ids(task)[0], gate, partition, kind)
            )
            source, side = operators[int(edge.getSourceId())], edge.getOutputTag()
            if side is None:
                parts.append(EdgeParts(source.getTypeSerializerOut(loader), partitioner, types.get(edge.getSourceId())))
            else:
                parts.append(EdgeParts(source.getTypeSerializerSideOut(side, loader), partitioner, side.getTypeInfo()))
    return graph, parts


def _operator_ids(task: Java) -> list[str]:
    return [str(pair.getGeneratedOperatorID().toHexString()) for pair in reversed(list(task.getOperatorIDs()))]


def _safe(name: Java) -> str:
    return "" if name is None else text_of(name).encode(errors="replace").decode()
