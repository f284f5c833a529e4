import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.security.FlinkSecurityManager;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;

/**
 * The harness's jobs as a jar's main: JOB UPSTREAM PARALLELISM, where a width of "default" is the environment's. Or one
 * of the ways in which a main goes wrong.
 */
public final class JarMain {
    public static void main(String[] args) throws Exception {
        System.out.println("main speaks on stdout");
        System.err.println("main speaks on stderr \u001b[2J");
        switch (args[0]) {
            case "fails" -> throw new IllegalStateException("no broker", new java.io.IOException("port closed"));
            case "exits" -> System.exit(Integer.parseInt(args[1]));
            case "halts" -> {
                // As on a Java that has no security manager.
                FlinkSecurityManager.unmonitorUserSystemExitForCurrentThread();
                Runtime.getRuntime().halt(3);
            }
            case "hangs" -> {
                Files.writeString(Path.of(args[1]), String.valueOf(ProcessHandle.current().pid()));
                Thread.sleep(Long.MAX_VALUE);
            }
            case "reads-stdin" -> throw new IllegalStateException("stdin gave " + System.in.read());
            case "links-badly" -> throw new NoSuchMethodError("StreamExecutionEnvironment.setStateBackend");
            case "builds-nothing" -> { }
            case "runs-locally" -> {
                // Flink itself refuses createLocalEnvironment() here, but not this.
                Configuration config = new Configuration();
                config.setString("execution.target", "local");
                config.setString("execution.attached", "true");
                config.setString("rest.bind-address", "127.0.0.1");
                StreamExecutionEnvironment local = new StreamExecutionEnvironment(config);
                String witness = args[1];
                local.fromSequence(1, 1).map(n -> Files.writeString(Path.of(witness), "ran").toString())
                        .sinkTo(new DiscardingSink<>());
                local.execute();
            }
            default -> {
                StreamExecutionEnvironment env = StreamExecutionEnvironment.getExecutionEnvironment();
                Jobs jobs = new Jobs(env, width(env, args[1]), width(env, args[2]));
                for (String job : args[0].split(",")) jobs.build(job);
                try {
                    env.execute();
                } catch (Throwable failure) {
                    System.exit(1);
                }
            }
        }
    }

    private static int width(StreamExecutionEnvironment env, String word) {
        return word.equals("default") ? env.getParallelism() : Integer.parseInt(word);
    }
}
