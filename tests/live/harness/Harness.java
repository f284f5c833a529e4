import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.flink.api.common.JobID;
import org.apache.flink.api.common.JobStatus;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.client.JobExecutionException;
import org.apache.flink.runtime.execution.ExecutionState;
import org.apache.flink.runtime.executiongraph.AccessExecutionGraph;
import org.apache.flink.runtime.executiongraph.AccessExecutionVertex;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.runtime.jobgraph.SavepointRestoreSettings;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.ExceptionUtils;

/**
 * Runs jobs on a real Flink mini cluster, bound to loopback.
 *
 * <pre>
 * capture JOB UPSTREAM PARALLELISM STORAGE OUT [key=value...]     checkpoint it under back pressure; OUT says where
 * restore JOB UPSTREAM PARALLELISM CHECKPOINT OUT [key=value...]  log to OUT what Flink then delivers
 * </pre>
 *
 * JOB may be several names with commas between them, which run side by side as one job. Commands that are joined
 * by the word "then" share one JVM, and there the CHECKPOINT "captured" is that of the last capture.
 *
 * <p>Five settings are the harness's own. With probe.state=true a restore logs the keyed state that it starts with to
 * OUT.state. With probe.poison=HEX a probe fails on the element of those bytes, and OUT.failure says so.
 * With probe.flushes=true a capture keeps Flink's default buffer timeout. With probe.plan=FILE a capture saves the
 * job's plan there, as the REST API gives it. With probe.patience=SECONDS, OUT.failure reports any failure of a
 * restore, and one that has not ended by then.
 */
public final class Harness {
    private static final long POLL_MS = 50;
    private static final int WARM_UP_RECORDS = 50;
    private static String captured;
    private static MiniCluster running;
    private static List<String> runningSetUp;

    /** Kept in a system property, because PyFlink loads these classes in more than one class loader. */
    static boolean restoring() {
        return Boolean.getBoolean("restoring");
    }

    public static void main(String[] args) {
        try {
            for (int start = 0, end = 0; end <= args.length; end++) {
                if (end == args.length || args[end].equals("then")) {
                    run(Arrays.copyOfRange(args, start, end));
                    start = end + 1;
                }
            }
            stopCluster();
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    private static void run(String[] args) throws Exception {
        System.setProperty("restoring", String.valueOf(args[0].equals("restore")));
        Endless.EMITTING.clear();
        Probe.DELIVERED.clear();
        Probe.TAKEN.clear();
        Probe.STATE.clear();
        Configuration config = configuration(args[4], Arrays.asList(args).subList(6, args.length));
        Probe.logsState = Boolean.parseBoolean(config.getString("probe.state", "false"));
        Probe.poison = config.getString("probe.poison", "");

        int parallelism = Integer.parseInt(args[3]);
        StreamExecutionEnvironment env = new StreamExecutionEnvironment(config);
        env.setParallelism(parallelism);
        // Only full buffers, whatever the machine's speed: they end inside a record, as under lasting back pressure.
        boolean flushes = Boolean.parseBoolean(config.getString("probe.flushes", "false"));
        if (!restoring() && !flushes) env.setBufferTimeout(-1);
        Jobs jobs = new Jobs(env, Integer.parseInt(args[2]), parallelism);
        for (String job : args[1].split(",")) jobs.build(job);
        JobGraph graph = env.getStreamGraph().getJobGraph();

        MiniCluster cluster = cluster(args, config);
        if (restoring()) {
            Configuration recovery = new Configuration(config);
            recovery.setString("execution.state-recovery.path", args[4].equals("captured") ? captured : args[4]);
            graph.setSavepointRestoreSettings(SavepointRestoreSettings.fromConfiguration(recovery));
            int patience = Integer.parseInt(config.getString("probe.patience", "0"));
            String failure = patience > 0 ? outcome(cluster, graph, patience) : runUntilPoisoned(cluster, graph);
            Files.writeString(Paths.get(args[5] + ".failure"), failure);
            Files.write(Paths.get(args[5] + ".state"), Probe.STATE);
            Files.write(Paths.get(args[5]), Probe.DELIVERED);
        } else {
            cluster.submitJob(graph).get();
            if (config.containsKey("probe.plan")) savePlan(cluster, graph, config.getString("probe.plan", ""));
            captured = checkpointOnceFull(cluster, graph.getJobID(), jobs);
            Files.writeString(Paths.get(args[5]), captured);
            cluster.cancelJob(graph.getJobID()).get();
            cluster.requestJobResult(graph.getJobID()).get();
        }
    }

    /** Starting a cluster costs more than most jobs, so a command that is set up like the last one keeps it. */
    private static MiniCluster cluster(String[] args, Configuration config) throws Exception {
        List<String> setUp = new ArrayList<>(Arrays.asList(args).subList(6, args.length));
        setUp.removeIf(setting -> setting.startsWith("probe.") || setting.startsWith("execution.state-recovery."));
        setUp.add(restoring() ? "" : args[4]);
        if (!setUp.equals(runningSetUp)) {
            stopCluster();
            running = new MiniCluster(new MiniClusterConfiguration.Builder()
                    .setConfiguration(config).setNumTaskManagers(1).setNumSlotsPerTaskManager(32).build());
            running.start();
            runningSetUp = setUp;
        }
        return running;
    }

    private static void stopCluster() throws Exception {
        if (running != null) running.close();
        running = null;
        runningSetUp = null;
    }

    /** Returns the poison's message, or an empty text if the job ran to its end. Other failures are thrown. */
    private static String runUntilPoisoned(MiniCluster cluster, JobGraph graph) throws Exception {
        try {
            cluster.executeJobBlocking(graph);
            return "";
        } catch (JobExecutionException failure) {
            return ExceptionUtils.findThrowable(failure, Probe.Poisoned.class).orElseThrow(() -> failure).getMessage();
        }
    }

    /** Returns the deepest cause of the job's failure, or "hangs", or an empty text if it ran to its end. */
    private static String outcome(MiniCluster cluster, JobGraph graph, int seconds) throws Exception {
        try {
            cluster.submitJob(graph).get();
            cluster.requestJobResult(graph.getJobID()).get(seconds, TimeUnit.SECONDS)
                    .toJobExecutionResult(Harness.class.getClassLoader());
            return "";
        } catch (TimeoutException late) {
            stopCluster();
            return "hangs";
        } catch (JobExecutionException | ExecutionException failure) {
            Throwable cause = failure;
            while (cause.getCause() != null) cause = cause.getCause();
            return cause.toString();
        }
    }

    private static void savePlan(MiniCluster cluster, JobGraph graph, String file) throws Exception {
        while (cluster.getJobStatus(graph.getJobID()).get() == JobStatus.INITIALIZING) Thread.sleep(POLL_MS);
        String path = "/jobs/" + graph.getJobID() + "/plan";
        try (InputStream plan = cluster.getRestAddress().get().resolve(path).toURL().openStream()) {
            Files.write(Paths.get(file), plan.readAllBytes());
        }
    }

    private static Configuration configuration(String storage, List<String> settings) throws Exception {
        Configuration config = new Configuration();
        for (String host : new String[] {"jobmanager.bind-host", "jobmanager.rpc.address", "taskmanager.bind-host",
                "taskmanager.host", "rest.bind-address", "rest.address"}) {
            config.setString(host, "127.0.0.1");
        }
        config.setString("rest.bind-port", "0");
        config.setString("restart-strategy.type", "none");
        config.setString("taskmanager.memory.segment-size", "4kb");
        config.setString("execution.checkpointing.interval", "1000h");
        config.setString("execution.checkpointing.min-pause", "0s");
        config.setString("execution.checkpointing.unaligned.enabled", "true");
        if (restoring()) {
            config.setString("state.checkpoints.dir", Files.createTempDirectory("restore").toUri().toString());
            config.setString("execution.checkpointing.checkpoints-after-tasks-finish.enabled", "false");
        } else {
            config.setString("state.checkpoints.dir", "file://" + storage);
            config.setString("execution.checkpointing.externalized-checkpoint-retention", "RETAIN_ON_CANCELLATION");
        }
        for (String setting : settings) {
            String[] option = setting.split("=", 2);
            config.setString(option[0], option[1]);
        }
        // Such a job ends only after a checkpoint of its own.
        if (config.getString("execution.checkpointing.checkpoints-after-tasks-finish.enabled", "").equals("true")) {
            config.setString("execution.checkpointing.interval", "200ms");
        }
        return config;
    }

    /** Waits for states and not for a time, so that a slow machine gives the same kind of checkpoint. */
    private static String checkpointOnceFull(MiniCluster cluster, JobID job, Jobs jobs) throws Exception {
        Set<Thread> blocked = new HashSet<>();
        while (true) {
            Thread.sleep(POLL_MS);
            AccessExecutionGraph graph = cluster.getExecutionGraph(job).get();
            if (graph.getState().isTerminalState()) {
                cluster.requestJobResult(job).get().toJobExecutionResult(Harness.class.getClassLoader());
                throw new IllegalStateException("the job ended before its checkpoint");
            }
            int starting = 0;
            int finished = 0;
            for (AccessExecutionVertex task : graph.getAllExecutionVertices()) {
                if (task.getExecutionState() == ExecutionState.FINISHED) finished++;
                else if (task.getExecutionState() != ExecutionState.RUNNING) starting++;
            }
            if (starting > 0) continue;
            if (finished < jobs.finishing) {
                // A task finishes only after a checkpoint, and one that finishes meanwhile aborts the next.
                cluster.triggerCheckpoint(job).exceptionally(aborted -> null).get();
                continue;
            }
            if (Probe.TAKEN.values().stream().anyMatch(taken -> taken < WARM_UP_RECORDS)) continue;
            for (Thread reader : Endless.EMITTING) {
                if (!blocked.contains(reader) && waitsForBuffers(reader)) blocked.add(reader);
            }
            if (blocked.size() == jobs.endless) return cluster.triggerCheckpoint(job).get();
        }
    }

    /** A reader always has more, so its task idles in the mailbox, or in the buffer pool, only under back pressure. */
    private static boolean waitsForBuffers(Thread reader) {
        return Arrays.stream(reader.getStackTrace()).map(StackTraceElement::getMethodName).anyMatch(
                method -> method.equals("take") || method.equals("requestMemorySegmentBlocking"));
    }
}
