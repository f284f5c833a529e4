"""Runs the jar's `main` up to its `execute`, as `flink info` does, and reads the graph that it has built."""

from contextlib import suppress
from typing import NamedTuple

from jpype import JClass, JException, JProxy

from spill.flink.graph.jar.child.jvm import NO_EXECUTOR
from spill.flink.graph.jar.child.reflection import Java, causes, class_name, flink_class, private, summary, text_of
from spill.flink.graph.jar.messages import Connection, Failure, Graph, Launch, Member, Vertex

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


class _Steps(NamedTuple):
    """What the job's code said of its steps, and the graph does not keep. The first two are by a step's id."""

    types: dict[int, Java]
    descriptions: dict[int, str]
    uids: list[str]


def build(launch: Launch, configuration: Java) -> tuple[Graph, list[EdgeParts]]:
    program = _program(launch, configuration)
    loader = program.getUserCodeClassLoader()
    steps = _record_steps()
    try:
        utilities = flink_class("client.program.PackagedProgramUtils")
        job = utilities.createJobGraph(program, configuration, launch.parallelism, False)
    except JException as thrown:
        raise BuildError(_failure_of_main(thrown)) from None
    JClass("java.lang.Thread").currentThread().setContextClassLoader(loader)
    vertices, connections, parts = _read(job, configuration, loader, steps)
    version = str(flink_class("runtime.util.EnvironmentInformation").getVersion())
    return Graph(vertices, connections, steps.uids, version, _allows_unclaimed(configuration), _ignored(job)), parts


def _allows_unclaimed(configuration: Java) -> bool:
    """The option has had two names, and Flink reads it only beside a path."""
    restoring = configuration.clone()
    for name in ("execution.state-recovery.path", "execution.savepoint.path"):
        restoring.setString(name, "checkpoint")
    settings = flink_class("runtime.jobgraph.SavepointRestoreSettings").fromConfiguration(restoring)
    return bool(settings.allowNonRestoredState())


def _ignored(job: Java) -> int | None:
    if (settings := job.getCheckpointingSettings()) is None:
        return None
    number = int(settings.getCheckpointCoordinatorConfiguration().getCheckpointIdOfIgnoredInFlightData())
    return number if number > 0 else None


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


def _record_steps() -> _Steps:
    """It fills while the graph is built."""
    types, descriptions, uids = steps = _Steps({}, {}, [])

    def recording(translator: Java) -> Java:
        def translate(transformation: Java, context: Java) -> Java:
            with suppress(JException):  # a type that could not be inferred is for Flink to report
                types[int(transformation.getId())] = transformation.getOutputType()
            if (description := transformation.getDescription()) is not None:
                descriptions[int(transformation.getId())] = _safe(description)
            if (uid := transformation.getUid()) is not None:
                uids.append(_safe(uid))
            return translator.translateForStreaming(transformation, context)

        methods = {"translateForStreaming": translate, "translateForBatch": translator.translateForBatch}
        return JProxy(flink_class("streaming.api.graph.TransformationTranslator"), dict=methods)

    with suppress(AttributeError):  # another Flink may keep them elsewhere, and then columns have no names
        generator = flink_class("streaming.api.graph.StreamGraphGenerator").class_
        for entry in private(private(None, "translatorMap", generator), "m").entrySet():
            entry.setValue(recording(entry.getValue()))
    return steps


def _read(
    job: Java, configuration: Java, loader: Java, steps: _Steps
) -> tuple[list[Vertex], list[Connection], list[EdgeParts]]:
    config_of = flink_class("streaming.api.graph.StreamConfig")
    tasks = list(job.getVertices())
    heads = [config_of(task.getConfiguration()) for task in tasks]
    chains = [dict(head.getTransitiveChainedTaskConfigsWithSelf(loader)) for head in heads]
    operators = {int(number): config for chain in chains for number, config in chain.items()}
    overrides = _overrides(configuration) | _overrides(job.getJobConfiguration())
    vertices, connections, parts = [], [], []
    for task, head, chain in zip(tasks, heads, chains, strict=True):
        parallelism, most = int(overrides.get(str(task.getID()), task.getParallelism())), int(task.getMaxParallelism())
        members = _members(task, chain, loader, steps.descriptions)
        vertices.append(Vertex(_safe(task.getName()), parallelism, members, most if most > 0 else None))
        for gate, (edge, job_edge) in enumerate(zip(head.getInPhysicalEdges(loader), task.getInputs(), strict=True)):
            result = job_edge.getSource()
            sender, partitioner = result.getProducer(), edge.getPartitioner()
            kind = _PARTITIONERS.get(str(partitioner.getClass().getSimpleName()), "custom")
            partition = int(sender.getProducedDataSets().indexOf(result))
            connections.append(
                Connection(_operator_ids(sender)[0], members[0].id, gate, partition, kind, int(edge.getTypeNumber()))
            )
            source, side = operators[int(edge.getSourceId())], edge.getOutputTag()
            if side is None:
                type_information = steps.types.get(edge.getSourceId())
                parts.append(EdgeParts(source.getTypeSerializerOut(loader), partitioner, type_information))
            else:
                parts.append(EdgeParts(source.getTypeSerializerSideOut(side, loader), partitioner, side.getTypeInfo()))
    return vertices, connections, parts


def _overrides(configuration: Java) -> dict[str, str]:
    """The parallelisms that the job manager gives tasks by their ids, as an autoscaler asks it to."""
    option = getattr(flink_class("configuration.PipelineOptions"), "PARALLELISM_OVERRIDES", None)  # since Flink 1.17
    return {} if option is None else {str(task): str(count) for task, count in dict(configuration.get(option)).items()}


def _members(task: Java, chain: dict[Java, Java], loader: Java, descriptions: dict[int, str]) -> list[Member]:
    ids = _operator_ids(task)
    configs = {str(config.getOperatorID().toHexString()): config for config in chain.values()}
    parents = {
        int(edge.getTargetId()): place for place, id in enumerate(ids) for edge in configs[id].getChainedOutputs(loader)
    }
    members = []
    for id, pair in zip(ids, reversed(list(task.getOperatorIDs())), strict=True):
        given, number = pair.getUserDefinedOperatorID().orElse(None), int(configs[id].getVertexID())
        name, alias = _safe(configs[id].getOperatorName()), None if given is None else str(given.toHexString())
        members.append(Member(id, name, parents.get(number), alias, descriptions.get(number)))
    return members


def _operator_ids(task: Java) -> list[str]:
    return [str(pair.getGeneratedOperatorID().toHexString()) for pair in reversed(list(task.getOperatorIDs()))]


def _safe(name: Java) -> str:
    return "" if name is None else text_of(name).encode(errors="replace").decode()
